#include <algorithm>
#include <array>
#include <set>

#include "runtime/training/course.hpp"
#include "runtime/training/dataset.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/saved_text.hpp"

namespace floret::test {
namespace {

using Ids = std::vector<TokenId>;

constexpr TokenId end = '$';
constexpr TokenId merged = 200;

/// A token for each byte, except that " x" is one.
Ids encode(std::string_view text) {
  Ids ids;
  while (!text.empty()) {
    const bool merges = text.starts_with(" x");
    ids.push_back(merges ? merged : text.front());
    text.remove_prefix(merges ? 2 : 1);
  }
  return ids;
}

/// The contents alone.
Transcript transcribe(const Conversation& conversation) {
  Transcript transcript;
  Ids& ids = transcript.ids;
  for (const auto& message : conversation.messages) {
    const auto begin = static_cast<int>(ids.size());
    std::ranges::copy(encode(message["content"].get<std::string>()), std::back_inserter(ids));
    if (message["role"] == "assistant")
      transcript.assistant_turns.push_back({begin, static_cast<int>(ids.size())});
  }
  return transcript;
}

Dataset load(std::string_view file, int max_length = 100, int vocab_size = 256) {
  return make_dataset(parse_passages(file, "d.jsonl"),
                      {encode, {end, '#'}, vocab_size, max_length, transcribe}, "d.jsonl");
}

void check_refused(std::string_view file, std::string_view naming) {
  check_fails(Fault::mistake, naming, [&] { load(file); });
}

std::vector<Example> numbered(int count) {
  std::vector<Example> examples;
  examples.reserve(count);
  for (int i = 0; i < count; ++i) examples.push_back({{i, i}});
  return examples;
}

Ids numbers_of(std::span<const Example> examples) {
  Ids numbers;
  for (const Example& example : examples) numbers.push_back(example.ids[0]);
  return numbers;
}

TEST_CASE("targets are a text from its second token, or a completion, and one end token") {
  const auto examples = load(R"({"text": "ab"}
      {"prompt": "abc", "completion": "d#"}
      {"prompt": "", "completion": "ab"}
      {"prompt": "ab ", "completion": "xy"})")
                            .examples;
  REQUIRE(examples.size() == 4);
  CHECK(examples[0].ids == encode("ab$"));
  CHECK(examples[0].first_target == 1);
  CHECK(examples[1].ids == encode("abcd#"));
  CHECK(examples[1].first_target == 3);
  CHECK(examples[2].first_target == 1);
  CHECK(examples[3].ids == Ids{'a', 'b', merged, 'y', end});
  CHECK(examples[3].first_target == 2);
}

TEST_CASE("long examples are truncated, and those with nothing to predict are dropped") {
  const Dataset data = load(R"({"text": "abcdef"}
      {"text": "abc"}
      {"text": ""}
      {"prompt": "abcd", "completion": "e"})",
                            4);
  REQUIRE(data.examples.size() == 2);
  CHECK(data.examples[0].ids == encode("abcd"));
  CHECK(data.examples[1].ids == encode("abc$"));
  CHECK(data.truncated == 2);
  CHECK(data.dropped == 2);
  check_fails(Fault::mistake, "--max-length",
              [] { load(R"({"prompt": "abcd", "completion": "e"})", 4); });
}

TEST_CASE("a file as people save it gives the examples of a clean one") {
  const std::string clean =
      load("{\"text\": \"ab\"}\n{\"prompt\": \"c\", \"completion\": \"d\"}\n").digest();
  for (const char* messy : {
           "\xEF\xBB\xBF{\"text\": \"ab\"}\r\n\r\n \t\n{\"prompt\": \"c\", \"completion\": \"d\"}",
           "{\"text\": \"ab\"}\r{\"prompt\": \"c\", \"completion\": \"d\"}\r",
           "{\"text\": \"ab\"}\n\xEF\xBB\xBF{\"prompt\": \"c\", \"completion\": \"d\"}\n",
           R"({"id": [1], "text": "ab", "prompt": null, "completion": null}
              {"completion": "d", "text": "both", "prompt": "c"})",
           R"({"range": [-Infinity, Infinity], "note": "\"", "text": "ab", "prompt": NaN}
              {"prompt": "c", "completion": "d", "messages": NaN})",
       }) {
    CHECK(load(messy).digest() == clean);
  }
  CHECK(load("{\"text\": \"ab\"}\n{\"prompt\": \"cd\", \"completion\": \"\"}").digest() != clean);
  CHECK(load(R"({"text": "\"NaN"})").examples.at(0).ids.size() == 5);
  CHECK(load(R"({"text": "NaN"})").examples.at(0).ids.front() == 'N');
}

TEST_CASE("each form of line may have comments and trailing commas, in any encoding") {
  for (const std::string& bytes : as_people_save(u8R"(# Examples.
      {"text": "é // ,}",},
      // {"text": "left out"}
      {"prompt": "# a", "completion": "b\r\n"}  // A pair.
      {"messages": [{"role": "assistant", "content": "🌼",},]})")) {
    const auto passages = parse_passages(bytes, "d.jsonl");
    REQUIRE(passages.size() == 3);
    CHECK(passages[0].completion == "é // ,}");
    CHECK(passages[1].prompt + passages[1].completion == "# ab\r\n");
    CHECK(passages[2].conversation->messages.at(0).at("content") == "🌼");
    CHECK(passages[2].line == 5);
  }
}

TEST_CASE("bad lines are refused by number") {
  const std::string good = "{\"text\": \"ab\"}\r\n\r\n";
  check_refused(good + R"({"text": "a)",
                "d.jsonl: line 3 is not valid JSON: parse error at column");
  check_refused(good + R"({"text": 7})", R"(line 3: "text" must be a string, not 7)");
  check_refused(good + R"({"prompt": "a", "answer": "b"})", R"(but has "answer", "prompt")");
  check_refused(good + R"({"text": "a", "text": "b"})", R"(line 3: "text" stands twice)");
  check_refused(good + "{\"text\": \"\xE9\"}", "d.jsonl: line 3 is not UTF-8");
  check_refused(good + R"("words")", "line 3 is not a JSON object");
  check_refused(R"([{"text": "a"}])", "d.jsonl starts a JSON array");
  check_refused("1\n2\n3\n4\n5\n6\n7\n", "has 7 bad lines");
  check_refused("\n\n", "d.jsonl has no examples");
  check_fails(Fault::mistake, "line 3: token id 200",
              [&] { load(good + R"({"text": "a x"})", 100, 128); });
}

TEST_CASE("an object in a conversation has at most 4096 keys") {
  std::string line = R"({"messages": [{"role": "assistant", "content": "ab"}])";
  for (int key = 1; key < 4096; ++key) line += fmt::format(R"(, "{}": 0)", key);
  CHECK(load(line + "}").examples.size() == 1);
  check_refused(line + R"(, "more": 0})", "line 1: it has an object of more than 4096 keys");
}

TEST_CASE("a conversation is refused if reading it would copy its bulk over and over") {
  const auto wrapped = [](int levels) {
    std::string value = '"' + std::string(1U << 20U, 'x') + '"';
    for (int level = 0; level < levels; ++level) {
      value = fmt::format(R"({{"a": {}, "b": 0, "c": 0, "d": 0, "e": 0}})", value);
    }
    return R"({"messages": [{"role": "assistant", "content": "ab"}], "notes": )" + value + "}";
  };
  // Each level copies it three times.
  CHECK(load(wrapped(5)).examples.size() == 1);
  check_refused(wrapped(6), "line 1: it nests too much inside objects with many keys");
}

TEST_CASE("a conversation ends with the last target that fits") {
  constexpr std::string_view line =
      R"({"messages": [{"role": "user", "content": "ab"}, )"
      R"({"role": "assistant", "content": "CD"}, {"role": "user", "content": "ef"}, )"
      R"({"role": "assistant", "content": "GH"}, {"role": "user", "content": "ij"}]})";
  const auto check = [&](int max_length, std::string_view kept, int targets) {
    const Example example = load(line, max_length).examples.at(0);
    CHECK(example.ids == encode(kept));
    CHECK(example.targets() == targets);
  };
  check(100, "abCDefGH", 4);
  check(7, "abCDefG", 3);
  check(6, "abCD", 2);
  check(5, "abCD", 2);
  check(3, "abC", 1);
  CHECK(load(line, 8).truncated == 0);
  check_fails(Fault::mistake, "--max-length", [&] { load(line, 2); });
}

TEST_CASE("a conversation that would be misread is refused") {
  const auto check = [](std::string_view message, std::string_view naming) {
    check_refused(fmt::format(R"({{"messages": [{}]}})", message), naming);
  };
  check(R"({"role": "user", "content": "a"})", R"(line 1: no message has the role "assistant")");
  check(R"({"from": "gpt", "value": "a"})", R"(message 1: expected an object with a "role")");
  check(R"("a")", R"(message 1: expected an object with a "role")");
  check(R"({"role": "User", "content": "a"})", R"(the role "User" is not)");
  check(R"({"role": "assistant", "tool_calls": [{"name": null}]})", "has no name");
  check(R"({"role": "assistant"})", R"(it has no "content")");
  check(R"({"role": "assistant", "content": 7})", "must be a string, not 7");
  check(R"({"role": "assistant", "content": [{"type": "image"}]})", "not text");
  check(R"({"role": "assistant", "content": "a", "weight": 0})", R"("weight" is not supported)");
  check(R"({"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{"}]})",
        R"("arguments" is not valid JSON)");
  check_refused(R"({"messages": {}})", R"("messages" must be a list)");
  check_refused(R"({"messages": [], "tools": 1})", R"("tools" must be a list)");
}

TEST_CASE("each epoch takes every training example once, in an order of its own") {
  const TrainingSettings settings{.epochs = 2, .batch_size = 4, .accumulate = 2, .held_out = 0.2};
  Course course(numbered(25), settings);
  CHECK(course.held_out().size() == 5);
  REQUIRE(course.steps_per_epoch() == 3);
  CHECK(course.total_steps() == 6);
  std::array<Ids, 2> epochs;
  for (int step = 0; step < 6; ++step) {
    const Ids taken = numbers_of(course.examples_after(step));
    CHECK(taken.size() == (step % 3 == 2 ? 4 : 8));
    CHECK(taken == numbers_of(Course(numbered(25), settings).examples_after(step)));
    epochs.at(step / 3).insert(epochs.at(step / 3).end(), taken.begin(), taken.end());
  }
  CHECK(epochs[0] != epochs[1]);
  CHECK(std::ranges::is_permutation(epochs[0], epochs[1]));
  std::set<TokenId> all(epochs[0].begin(), epochs[0].end());
  for (const TokenId number : numbers_of(course.held_out())) all.insert(number);
  CHECK(all.size() == 25);

  TrainingSettings reseeded = settings;
  reseeded.seed = 1;
  CHECK(numbers_of(Course(numbered(25), reseeded).held_out()) != numbers_of(course.held_out()));
}

TEST_CASE("without shuffling the order is the file's, and its end is held out") {
  Course course(numbered(10), {.batch_size = 5, .held_out = 0.2, .shuffle = false});
  CHECK(numbers_of(course.held_out()) == Ids{8, 9});
  CHECK(numbers_of(course.examples_after(3)) == Ids{5, 6, 7});
}

TEST_CASE("a split leaves something on both sides, if it can") {
  CHECK(Course(numbered(3), {}).held_out().size() == 1);
  CHECK(Course(numbered(3), {.held_out = 0.99}).training().size() == 1);
  CHECK(Course(numbered(3), {.held_out = 0}).held_out().empty());
  CHECK(Course(numbered(1), {}).held_out().empty());
}

}  // namespace
}  // namespace floret::test
