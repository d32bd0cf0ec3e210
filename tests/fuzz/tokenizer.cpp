// An input is a tokenizer.json, and then a text for it.

#include "runtime/tokenizer/text_stream.hpp"
#include "runtime/tokenizer/utf8.hpp"
#include "tests/fuzz/target.hpp"

namespace floret::fuzz {
namespace {

using Ids = std::vector<TokenId>;

void check_text(std::string_view text) {
  expect(utf8::valid_size(text) == text.size(), "decoded text is UTF-8");
}

void decode(const Tokenizer& loaded, const Ids& ids, bool has_byte_fallback) {
  const std::string whole = loaded.decode(ids);
  check_text(whole);
  for (const std::size_t prompt : {std::size_t{0}, ids.size() / 2}) {
    TextStream stream(loaded, std::span(ids).first(prompt));
    std::string streamed;
    for (const TokenId id : std::span(ids).subspan(prompt)) {
      const std::string piece = stream.push(id);
      check_text(piece);
      streamed += piece;
    }
    streamed += stream.finish();
    check_text(streamed);
    // A later byte can spoil a whole run of them, which a stream has given out already.
    if (prompt == 0 && !has_byte_fallback)
      expect(streamed == whole, "a stream gives the same text");
  }
}

void use(const std::string& file, const std::string& text) {
  const Tokenizer loaded(file, "tokenizer.json");
  Ids ids = loaded.encode(text);
  const std::size_t middle = utf8::valid_size(text.substr(0, text.size() / 2));
  loaded.guarding(text, text).encode_rendered(text, std::array{TextSpan{middle, text.size()}});
  ids.resize(std::min<std::size_t>(ids.size(), 64));
  for (TokenId id = -1; id < 16; ++id) {
    loaded.bytes_of(id);
    ids.push_back(id);
  }
  decode(loaded, ids, file.find("Fallback") != std::string::npos);
}

bool run(std::string_view input) {
  const Inputs parts = parts_of(input);
  return accepts([&] { use(parts.front(), parts.size() > 1 ? parts[1] : ""); });
}

constexpr const char* byte_level = R"json({
  "added_tokens": [{"content": "</s>", "special": true}, {"content": "<t>", "rstrip": true}],
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "pattern": {"Regex": "(?i:'s)|\\p{L}+|\\s+(?!\\S)"}, "behavior": "Isolated"},
    {"type": "Digits", "individual_digits": true},
    {"type": "ByteLevel", "add_prefix_space": true, "use_regex": true}]},
  "model": {"type": "BPE", "ignore_merges": true, "dropout": 0, "merges": ["a b", "Ġ ab"],
    "vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4, "Ã": 5, "©": 6, "</s>": 7}},
  "post_processor": {"type": "Sequence", "processors": [{"type": "ByteLevel"},
    {"type": "TemplateProcessing", "special_tokens": {"s": {"ids": [7]}},
     "single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}}]}]},
  "decoder": {"type": "Sequence", "decoders": [{"type": "ByteLevel"}]}})json";

constexpr const char* sentence_piece = R"({
  "added_tokens": [{"content": "</s>", "special": true, "normalized": true, "lstrip": true}],
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": true},
  "model": {"byte_fallback": true, "unk_token": "?", "fuse_unk": true, "merges": [["▁", "a"]],
    "vocab": {"▁": 0, "a": 1, "▁a": 2, "<0xE2>": 3, "<0x82>": 4, "<0xAC>": 5, "?": 6}},
  "post_processor": {"type": "RobertaProcessing", "cls": ["</s>", 7], "sep": ["</s>", 7]},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
    {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 1}]}})";

constexpr const char* word_pieces = R"({
  "added_tokens": [{"content": "ab", "single_word": true}],
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKD"}, {"type": "Lowercase"},
    {"type": "Strip", "strip_left": true, "strip_right": true},
    {"type": "Replace", "pattern": {"Regex": "\\p{M}|b*"}, "content": "a"}]},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"},
    {"type": "Punctuation", "behavior": "MergedWithPrevious"}, {"type": "Whitespace"},
    {"type": "Split", "pattern": {"String": "e"}, "behavior": "Removed", "invert": false}]},
  "model": {"continuing_subword_prefix": "#", "end_of_word_suffix": "$", "unk_token": "a",
    "merges": ["#version", "a #a$"], "vocab": {"a": 0, "#a": 1, "#a$": 2, "aa$": 3, "_a": 4}},
  "decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"},
    {"type": "Metaspace", "replacement": "_", "add_prefix_space": true},
    {"type": "Replace", "pattern": {"Regex": "a+"}, "content": "b"}]}})";

Inputs seeds() {
  const std::string text = next_part + " ab aab's </s> <t> é€ İ 12, ﬁ 각\u0301 aaaaaaaa</s>b ";
  return {byte_level + text, sentence_piece + text, word_pieces + text};
}

}  // namespace

const Target tokenizer{"tokenizer", run, seeds,
                       R"(NFD NFKC BertProcessing MergedWithNext Contiguous always never
                          (?= (?<= (?<! (?> (?: \K \b \1 \g<0> \X {2,} *? ++ (.*)* [^a] ^ $ ﷺ)"};

}  // namespace floret::fuzz
