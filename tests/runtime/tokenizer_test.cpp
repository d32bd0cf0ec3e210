#include "runtime/tokenizer/tokenizer.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>
#include <sys/mman.h>

#include "runtime/tokenizer/text_stream.hpp"
#include "tests/support/checks.hpp"

// tests/tokenizer/ compares with the `tokenizers` package. Here is what it cannot judge.

namespace floret::test {
namespace {

using Ids = std::vector<TokenId>;
using nlohmann::json;

enum : TokenId { marker, a, marked_a, byte_e2, byte_82, byte_ac, end_of_text };

json llama_style() {
  return json::parse(R"({
    "added_tokens": [{"id": 6, "content": "</s>", "special": true, "normalized": true}],
    "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"},
      {"type": "Replace", "pattern": {"Regex": " "}, "content": "▁"}]},
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
    "model": {"type": "BPE", "byte_fallback": true, "merges": [["▁", "a"]],
      "vocab": {"▁": 0, "a": 1, "▁a": 2, "<0xE2>": 3, "<0x82>": 4, "<0xAC>": 5}},
    "post_processor": {"type": "RobertaProcessing", "cls": ["</s>", 6], "sep": ["</s>", 6]},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
      {"type": "ByteFallback"}, {"type": "Fuse"},
      {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}
  })");
}

Tokenizer load(const json& file = llama_style()) { return {file.dump(), "m/tokenizer.json"}; }

json changed(const std::string& pointer, const json& value) {
  json file = llama_style();
  file[json::json_pointer(pointer)] = value;
  return file;
}

void check_refused(const std::string& pointer, const json& value, std::string_view naming) {
  check_fails(Fault::mistake, naming, [&] { load(changed(pointer, value)); });
}

}  // namespace

TEST_CASE("a tokenizer step that Floret lacks is refused by name") {
  check_refused("/model/type", "Unigram", "m/tokenizer.json: model is Unigram");
  check_refused("/model", {{"max_input_chars_per_word", 100}}, "model is WordPiece");
  check_refused("/model/dropout", 0.1, "model.dropout is 0.1");
  check_refused("/normalizer/normalizers/1/type", "Nmt", R"(normalizers[1].type is "Nmt")");
  check_refused("/pre_tokenizer/type", "UnicodeScripts", "UnicodeScripts");
  check_refused("/post_processor/type", "Other", "Other");
  check_refused("/decoder/type", "WordPiece", "WordPiece");
}

TEST_CASE("a corrupt tokenizer names the place") {
  check_fails(Fault::mistake, "cut.json is not valid JSON",
              [] { return Tokenizer(llama_style().dump().substr(0, 99), "cut.json"); });
  check_refused("", json::array(), "the top level should be an object");
  check_refused("/model/vocab/a", -1, "model.vocab.a should be a whole number");
  check_refused("/model/vocab/a", 4'000'000'000U, "4000000000");
  check_refused("/model/merges/0", "a", "model.merges[0] should be two tokens");
  check_refused("/model/merges/0", "a a", "needs 'aa'");
  check_refused("/normalizer/normalizers/1/pattern/Regex", "(", "not a regular expression");
}

TEST_CASE("a tokenizer with any one value damaged either works or is refused") {
  const json leaves = llama_style().flatten();
  const json damages = json::parse(R"([null, true, -1, 7, 0.5, "", "é€", [], [[]], {}])");
  int refusals = 0;
  for (const auto& leaf : leaves.items()) {
    for (json::json_pointer place(leaf.key()); !place.empty(); place.pop_back()) {
      for (const json& damage : damages) {
        try {
          const Tokenizer tokenizer = load(changed(place.to_string(), damage));
          tokenizer.decode(tokenizer.encode("a €b </s>"));
        } catch (const Error& error) {
          CHECK(error.fault() == Fault::mistake);
          ++refusals;
        }
      }
    }
  }
  CHECK(refusals > 0);
}

TEST_CASE("steps that multiply a text are stopped in each stage") {
  const auto repeated = [](const char* key, const char* step) {
    return json{{"type", "Sequence"}, {key, json(64, json::parse(step))}};
  };
  const char* doubling = R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})";
  for (const json& file :
       {changed("/normalizer", repeated("normalizers", doubling)),
        changed("/pre_tokenizer",
                repeated("pretokenizers", R"({"type": "ByteLevel", "use_regex": false})")),
        changed("/decoder", repeated("decoders", doubling))}) {
    const Tokenizer tokenizer = load(file);
    check_fails(Fault::mistake, "grow a text", [&] { tokenizer.decode(tokenizer.encode("a")); });
  }
}

TEST_CASE("a stage may make 32 times a text's bytes, and 1 KiB more") {
  const auto growing_to = [](std::size_t bytes) {
    const json step{{"type", "Replace"},
                    {"pattern", {{"String", "bbb"}}},
                    {"content", std::string(bytes, 'a')}};
    json file = changed("/normalizer", step);
    file["pre_tokenizer"] = nullptr;
    return load(file).encode("bbb");
  };
  constexpr std::size_t most = 32 * 3 + 1024;
  CHECK(std::ranges::count(growing_to(most), a) == most);
  check_fails(Fault::mistake, "grow a text of 3 bytes past 1120", [&] { growing_to(most + 1); });
}

TEST_CASE("a text over 1 GiB is refused before any of it is read") {
  constexpr std::size_t size = (1U << 30U) + 1;
  void* unreadable = ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(unreadable != MAP_FAILED);
  const std::string_view text(static_cast<const char*>(unreadable), size);
  check_fails(Fault::mistake, "longer than 1073741824 bytes", [&] { load().encode(text); });
  ::munmap(unreadable, size);
}

TEST_CASE("a tokenizer's ids go up to 4,194,303") {
  CHECK(load(changed("/model/vocab/b", 4'194'303)).find("b") == 4'194'303);
  for (const char* place : {"/model/vocab/b", "/post_processor/cls/1"}) {
    check_refused(place, 4'194'304, "from 0 to 4194303, but is 4194304");
  }
}

TEST_CASE("each stage of a tokenizer may have 256 steps, however they are nested") {
  const auto check = [](const std::string& stage, const char* key, const char* type) {
    const auto sequence = [&](const json& steps) {
      return json{{"type", "Sequence"}, {key, steps}};
    };
    const json step{{"type", type}};
    json steps(2, sequence(json(128, step)));
    CHECK_NOTHROW(load(changed("/" + stage, sequence(steps))));
    steps.push_back(step);
    check_refused("/" + stage, sequence(steps), stage + " has more than 256 steps");
  };
  check("normalizer", "normalizers", "NFC");
  check("pre_tokenizer", "pretokenizers", "Digits");
  check("post_processor", "processors", "ByteLevel");
  check("decoder", "decoders", "Fuse");
}

TEST_CASE("a subword prefix or suffix may have 256 bytes") {
  for (const std::string key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    json file = changed("/model/" + key, std::string(256, 'a'));
    file["model"]["merges"] = json::array();
    CHECK_NOTHROW(load(file));
    check_refused("/model/" + key, std::string(257, 'a'), key + " is longer than 256 bytes");
  }
}

TEST_CASE("a tokenizer's templates may add 256 tokens to a text, all of them together") {
  const auto adding = [](std::size_t tokens) {
    json frame = json::parse(R"({"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}}]})");
    frame["special_tokens"]["s"]["ids"] = Ids(tokens);
    return frame;
  };
  CHECK(load(changed("/post_processor", adding(256))).encode("a").size() == 256 + 1);
  check_refused("/post_processor", adding(257), "adds more than 256 tokens");
  const json both{{"type", "Sequence"}, {"processors", {adding(256), adding(1)}}};
  check_refused("/post_processor", both, "post_processor adds more than 256 tokens");
}

TEST_CASE("a pattern may backtrack through a long run, but not exponentially at every word") {
  const std::string place = "/normalizer/normalizers/1/pattern/Regex";
  CHECK_NOTHROW(load(changed(place, R"(\s+$)")).encode(std::string(2000, ' ') + "a"));
  std::string words;
  while (words.size() < 200) words += std::string(20, 'a') + "b";
  check_fails(Fault::mistake, "a pattern of the tokenizer fails",
              [&] { load(changed(place, R"((a|a)*\d|.)")).encode(words); });
}

TEST_CASE("text that is not UTF-8 is refused with the offset") {
  for (const char* text : {"aa\xFF", "aa\xE2\x82", "aa\xC0\x80", "aa\xED\xA0\x80", "é\x80"}) {
    check_fails(Fault::mistake, "offset 2", [&] { load().encode(text); });
  }
}

TEST_CASE("an unknown token that is not in the vocabulary is refused once text needs it") {
  const Tokenizer tokenizer = load(changed("/model/unk_token", "<unk>"));
  CHECK(tokenizer.encode("a") == Ids{end_of_text, marked_a, end_of_text});
  check_fails(Fault::mistake, "<unk>", [&] { tokenizer.encode("b"); });
}

TEST_CASE("tokens are found by their text, added ones too") {
  CHECK(load().find("▁a") == marked_a);
  CHECK(load().find("</s>") == end_of_text);
  CHECK_FALSE(load().find("b"));
}

TEST_CASE("special tokens and ids outside the vocabulary give no text") {
  CHECK(load().decode(Ids{-1, a, end_of_text, 1'000'000'000, a}) == "aa");
}

TEST_CASE("a stream keeps its leading space only after a prompt with text") {
  CHECK(TextStream(load(), Ids{a}).push(marked_a) == " a");
  CHECK(TextStream(load(), Ids{end_of_text}).push(marked_a) == "a");
}

TEST_CASE("a stream holds part of a character back, even from the prompt") {
  TextStream stream(load(), Ids{a, byte_e2});
  CHECK(stream.push(byte_82).empty());
  CHECK(stream.push(byte_ac) == "€");
  CHECK(stream.push(byte_e2).empty());
  CHECK(stream.push(a) == "\uFFFDa");
  CHECK(stream.push(byte_e2).empty());
  CHECK(stream.finish() == "\uFFFD");
  CHECK(stream.finish().empty());
}

}  // namespace floret::test
