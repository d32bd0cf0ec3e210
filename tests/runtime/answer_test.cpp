#include <random>

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include "runtime/answer/grammar.hpp"
#include "runtime/answer/stop_strings.hpp"
#include "runtime/answer/tool_calls.hpp"

namespace floret::test {
namespace {

using nlohmann::json;
using Calls = std::vector<ToolCall>;

const std::vector<std::string> no_opening{""};

bool is_json_object(std::string_view text) {
  Grammar grammar(no_opening);
  return grammar.accept(text) && grammar.is_complete();
}

TEST_CASE("text is held back only while it could be the start of a stop string") {
  StopStrings stops({"END", "é!"});
  CHECK(stops.push("an E") == "an ");
  CHECK(stops.push("Nd, é") == "ENd, ");
  CHECK(stops.push("EE") == "éE");
  CHECK_FALSE(stops.has_stopped());
  CHECK(StopStrings(stops).finish() == "E");
  CHECK(stops.push("ND and é!").empty());
  CHECK(stops.has_stopped());
  CHECK(stops.finish().empty());
}

TEST_CASE("the grammar agrees with a JSON parser on damaged objects") {
  const std::string sample =
      R"({"a": [0, -1.5e+3, 20E1, true, false, null, [], {}], "é€😀": {"\n\u00e9\ud83d\ude00": ""}} )";
  REQUIRE(is_json_object(sample));
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same cases every time
  int valid = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string text = sample;
    const char byte =
        trial % 4 == 0 ? static_cast<char>(1 + random() % 255) : sample[random() % sample.size()];
    text.replace(1 + random() % (text.size() - 1), random() % 3, random() % 2, byte);
    // The parser also refuses numbers that it cannot hold.
    try {
      valid += json::parse(text).is_object() ? 1 : 0;
      REQUIRE_MESSAGE(is_json_object(text), text);
    } catch (const json::parse_error&) {
      REQUIRE_FALSE_MESSAGE(is_json_object(text), text);
    } catch (const json::out_of_range&) {
      REQUIRE_MESSAGE(text.find_first_of("eE") != std::string::npos, text);
    }
  }
  CHECK(valid > 1000);
}

TEST_CASE("whatever the grammar has allowed can go on") {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): the same cases every time
  const std::string liked = "{}[]\",:\\udDc8e-0.t \xED\xF4";
  for (int trial = 0; trial < 200; ++trial) {
    Grammar grammar(no_opening);
    std::string text;
    while (text.size() < 200 && !grammar.is_complete()) {
      std::string allowed;
      for (int code = 0; code < 256; ++code) {
        const auto byte = static_cast<char>(code);
        if (grammar.allows({&byte, 1}))
          allowed.append(liked.find(byte) == std::string::npos ? 1 : 60, byte);
      }
      REQUIRE_MESSAGE(!allowed.empty(), text);
      text += allowed[random() % allowed.size()];
      grammar.accept(text.substr(text.size() - 1));
    }
  }
}

TEST_CASE("a grammar begins with one of its openings, and bounds white space and depth") {
  const std::vector<std::string> openings{"get(", "getter(", "put("};
  Grammar grammar(openings);
  CHECK_FALSE(grammar.allows("{"));
  CHECK(grammar.accept("get"));
  CHECK(grammar.allows("ter({"));
  CHECK_FALSE(grammar.allows("(ter"));
  CHECK_FALSE(grammar.allows("( {"));
  CHECK(grammar.accept("({"));
  CHECK(grammar.allows("\r\n    "));
  CHECK_FALSE(grammar.allows("\r\n     "));
  CHECK_FALSE(grammar.allows("\"\":" + std::string(JsonPrefix::max_depth, '[')));
  CHECK(grammar.accept("}"));
  CHECK(grammar.is_complete());
}

TEST_CASE("a token may end a grammar's object and begin its closing") {
  Grammar grammar(no_opening, "}\n</a>");
  CHECK(grammar.accept(R"({"a": "b)"));
  CHECK_FALSE(grammar.allows("\"},"));
  CHECK_FALSE(grammar.allows("\"}}}"));
  CHECK(grammar.accept("\"}}\n"));
  CHECK(grammar.is_complete());
  CHECK(grammar.rest_of_closing() == "</a>");
}

void check_reads(ToolFormat format, std::string_view answer, std::string_view text,
                 const Calls& calls) {
  CAPTURE(answer);
  for (const std::size_t step : {std::size_t{1}, std::size_t{7}, answer.size()}) {
    ToolCallReader reader(format, {"f"});
    ToolCallReader::Parts all;
    const auto add = [&](const ToolCallReader::Parts& parts) {
      all.text += parts.text;
      all.calls.insert(all.calls.end(), parts.calls.begin(), parts.calls.end());
    };
    for (std::size_t at = 0; at < answer.size(); at += step)
      add(reader.push(answer.substr(at, step)));
    add(reader.finish());
    CHECK(all.text == text);
    CHECK(all.calls == calls);
  }
}

TEST_CASE("calls between tags are found however the answer is cut") {
  const auto format = ToolFormat::hermes;
  const std::string call =
      before_arguments(format, "f") + R"({"z": "</tool_call>", "a": 1})" + after_arguments(format);
  const ToolCall read{"f", R"({"z":"</tool_call>","a":1})"};
  check_reads(format, "One moment.\n" + call + "\n" + call + "\n", "One moment.", {read, read});
  check_reads(format, "<tool_call>{</tool_call>" + call, "<tool_call>{</tool_call>", {read});
  for (const char* text :
       {"a <tool_ca ", R"(<tool_call>{"name": "f")", "<tool_call>[]</tool_call>"}) {
    check_reads(format, text, text, {});
  }
}

TEST_CASE("a bare call is the whole answer, and names a tool") {
  const auto format = ToolFormat::llama3;
  const std::string call = before_arguments(format, "f") + "{}" + after_arguments(format);
  check_reads(format, "\n" + call + "; " + call, "", {{"f", "{}"}, {"f", "{}"}});
  for (const std::string& text :
       {"Say " + call, call + " or so", std::string(R"({"name": "Ada"})")}) {
    check_reads(format, text, text, {});
  }
}

}  // namespace
}  // namespace floret::test
