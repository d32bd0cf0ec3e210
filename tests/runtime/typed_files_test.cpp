#include "runtime/adapter/adapter_config.hpp"
#include "runtime/base/text_file.hpp"
#include "runtime/base/typed_json.hpp"
#include "runtime/checkpoint/repository.hpp"
#include "runtime/net/keys.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/saved_text.hpp"

namespace floret::test {
namespace {

using namespace std::string_view_literals;
using nlohmann::json;

json typed(std::string_view text) { return TypedJson::parse(text, "f").value; }

TEST_CASE("text is the same in every encoding and with any line ends") {
  for (const std::string& bytes : as_people_save(u8"é\n\n🌼\n")) {
    CHECK(decode_text(bytes, "f") == "é\n\n🌼\n");
  }
  CHECK(decode_text("", "f").empty());
  CHECK(decode_text("\xFF\xFE", "f").empty());
}

TEST_CASE("a long text loses no character where it is cut into pieces") {
  std::u8string text;
  while (text.size() < 200'000) text += u8"語語🌼\n";
  const std::string expected(text.begin(), text.end());
  for (const std::string& bytes : as_people_save(text)) {
    CHECK((decode_text(bytes, "f") == expected));
  }
}

TEST_CASE("bytes that are not text are refused with their line") {
  for (const std::string_view bytes : {
           "a\r\ncaf\xE9\r\nb"sv,           // Windows-1252
           "a\n\xC3"sv,                     // cut short
           "\xFF\xFE\n\0\x3C\xD8\x61\0"sv,  // half of a surrogate pair
           "\xFF\xFE\n\0a"sv,               // an odd length
       }) {
    check_fails(Fault::mistake, "f: line 2 is not UTF-8", [&] { decode_text(bytes, "f"); });
  }
  constexpr std::string_view unmarked_utf16 = "a\0"sv;
  check_fails(Fault::mistake, "line 1 has a zero byte", [&] { decode_text(unmarked_utf16, "f"); });
}

TEST_CASE("comments and trailing commas are dropped, but never inside a string") {
  CHECK(typed("[1, /* ] \" */ 2, // \"\n # ]\n ],") == json{1, 2});
  CHECK(typed(R"({"a\\": "/* \", ]", "#": "//",})") == json{{"a\\", "/* \", ]"}, {"#", "//"}});
  for (const char* wrong : {"[1,\n, 2]", "[1,\n,]", "[1\n/* 2]", "[1,\n\"2\\", "{\n'a': 1}"}) {
    check_fails(Fault::mistake, "f is not valid JSON: parse error at line 2",
                [&] { typed(wrong); });
  }
}

TEST_CASE("a place has the line of its value, or else of the nearest one around it") {
  const JsonPlace top = TypedJson::parse(R"({"a": [1
      , {"a": 2}, /*
      */ [], 3
      ], "b": {
      "a": null}})",
                                         "f")
                            .place;
  CHECK(to_string(top) == "f");
  CHECK(to_string(top.member("a").item(0)) == "f: line 1: a[0]");
  CHECK(to_string(top.member("a").item(1).member("a")) == R"(f: line 2: a[1]: "a")");
  CHECK(top.member("a").item(3).line() == "f: line 3");
  CHECK(top.member("b").member("a").line() == "f: line 5");
  CHECK(top.member("b").member("absent").line() == "f: line 4");
  check_fails(Fault::mistake, R"(f: line 3: b: "a" stands twice)",
              [] { typed("{\"a\": 0, \"b\": {\n\"a\": 1,\n\"a\": 2}}"); });
}

TEST_CASE("typed JSON nests 64 deep, whatever its comments hold") {
  const auto nested = [](std::size_t depth) {
    return typed("/* [ \" */" + std::string(depth, '[') + std::string(depth, ']'));
  };
  CHECK(nested(64).size() == 1);
  check_fails(Fault::mistake, "f nests more than 64", [&] { nested(65); });
}

TEST_CASE_FIXTURE(TemporaryFolder, "an adapter's config is read as people save it") {
  for (const std::string& bytes : as_people_save(u8R"({"peft_type": "LORA",  // Édité.
      "r": 4, "lora_alpha": 6, "target_modules": ["q_proj",],})")) {
    write_file(path() / "config", bytes);
    const AdapterConfig config =
        parse_adapter_config(Repository::open(path())->read("config").value_or(""), "config");
    CHECK(config.scale("q_proj") == 1.5);
    CHECK(config.adapts("q_proj", 0));
  }
  for (const auto& mistake : std::vector<std::pair<std::string, std::string>>{
           {R"("r": "4")", "config: line 2: r must be a whole number"},
           {R"("lora_dropout": "0")", "config: line 2: lora_dropout must be a number"},
           {R"("use_dora": true)", "config: line 2 sets use_dora to true"}}) {
    check_fails(Fault::mistake, mistake.second, [&] {
      parse_adapter_config("{\"peft_type\": \"LORA\",\n" + mistake.first + "}", "config");
    });
  }
}

TEST_CASE("an adapter's config may fill its limit, and no more") {
  std::string text = R"({"peft_type": "LORA"})";
  text.resize(1U << 20U, ' ');
  CHECK(parse_adapter_config(text, "f").scale("q_proj") == 1);
  check_fails(Fault::mistake, "f is larger than 1048576 bytes",
              [&] { parse_adapter_config(text + ' ', "f"); });
}

TEST_CASE_FIXTURE(TemporaryFolder, "a file may fill its limit, and one without an end is cut off") {
  write_file(path() / "f", "1234");
  CHECK(read_file(path() / "f", 4) == "1234");
  check_fails(Fault::mistake, "larger than 3 bytes", [&] { read_file(path() / "f", 3); });
  check_fails(Fault::mistake, "larger than 3 bytes", [] { read_file("/dev/zero", 3); });
}

TEST_CASE_FIXTURE(TemporaryFolder, "a key file is the same key however it is saved") {
  const std::string hex(64, '7');
  const auto load = [&](std::string_view bytes) {
    write_file(path() / "key", bytes);
    return to_hex(SwarmKey::load(path() / "key").secret());
  };
  const std::u8string line = u8"floret-swarm-key-1 " + std::u8string(64, u8'7');
  for (const std::string& bytes : as_people_save(u8"# Clé.\n\n " + line + u8" \n")) {
    CHECK(load(bytes) == hex);
  }
  const std::string phrase = load("a phrase of\ntwo lines");
  for (const std::string& bytes : as_people_save(u8"a phrase of\ntwo lines\n")) {
    CHECK(load(bytes) == phrase);
  }
  // Other bytes than text all count.
  CHECK(load("\xFF sixteen bytes\r\nand more") != load("\xFF sixteen bytes\nand more"));
  check_fails(Fault::mistake, "key is damaged", [&] { load("key=floret-swarm-key-1 " + hex); });
  check_fails(Fault::mistake, "key: line 2 is one too many",
              [&] { load("floret-swarm-key-1 " + hex + "\nmore"); });
}

}  // namespace
}  // namespace floret::test
