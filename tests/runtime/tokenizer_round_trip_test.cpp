#include <array>

#include <nlohmann/json.hpp>

#include "runtime/tokenizer/spelling.hpp"
#include "runtime/tokenizer/text_stream.hpp"
#include "runtime/tokenizer/utf8.hpp"
#include "tests/support/seeded.hpp"

// A tokenizer that can spell every byte loses nothing, whatever its merges are.

namespace floret::test {
namespace {

using nlohmann::json;

constexpr auto pieces = std::to_array<std::string_view>(
    {"a", "b", "ab", " ", "  ", "\n", "\r\n", "'s", "7", "é", "€", "😀", "e\u0301", "<", "<tag>"});

std::string any_text(Dice& dice) {
  std::string text;
  for (int left = dice.between(0, 30); left > 0; --left) {
    if (dice.one_in(8)) {
      // Neither a surrogate, nor the marker that stands for a space.
      const std::array codes{dice.between(0, 0x2580), dice.between(0xE000, 0x10FFFF)};
      utf8::append(text, dice.pick(codes));
    } else {
      text += dice.pick(pieces);
    }
  }
  return text;
}

/// With random merges of the common tokens, and of what those make.
json model_with(std::vector<std::string> tokens, std::vector<std::string> common, Dice& dice) {
  json model{{"byte_fallback", true}, {"ignore_merges", dice.one_in(2)}};
  tokens.insert(tokens.end(), common.begin(), common.end());
  for (int merge = 0; merge < 60; ++merge) {
    const std::array halves{dice.pick(common), dice.pick(common)};
    model["merges"].push_back(halves);
    tokens.push_back(halves[0] + halves[1]);
    if (tokens.back().size() < 6) common.push_back(tokens.back());
  }
  for (const std::string& token : tokens) model["vocab"].emplace(token, model["vocab"].size());
  return model;
}

json byte_level(Dice& dice) {
  std::vector<std::string> bytes(256);
  for (int byte = 0; byte < 256; ++byte) {
    bytes[byte] = to_byte_alphabet(std::string(1, static_cast<char>(byte)));
  }
  std::vector<std::string> common;
  for (const unsigned char byte : std::string_view("ab \né€")) common.push_back(bytes[byte]);
  return {{"model", model_with(bytes, common, dice)},
          {"added_tokens", json::parse(R"([{"content": "<tag>"}])")},
          {"pre_tokenizer",
           {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", dice.one_in(2)}}},
          {"decoder", {{"type", "ByteLevel"}}}};
}

json byte_fallback(Dice& dice) {
  std::vector<std::string> bytes(256);
  for (int byte = 0; byte < 256; ++byte) bytes[byte] = to_byte_token(byte);
  json file = json::parse(R"({
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
      {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
      {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}})");
  file["model"] = model_with(bytes, {"a", "b", "▁", "é"}, dice);
  return file;
}

void check_round_trip(const Tokenizer& tokenizer, const std::string& text) {
  CAPTURE(text);
  const std::vector<TokenId> ids = tokenizer.encode(text);
  REQUIRE(tokenizer.decode(ids) == text);
  TextStream stream(tokenizer, {});
  std::string streamed;
  for (const TokenId id : ids) {
    streamed += stream.push(id);
    REQUIRE(utf8::valid_size(streamed) == streamed.size());
  }
  REQUIRE(streamed == text);
  REQUIRE(stream.finish().empty());
}

TEST_CASE("any text comes back from its tokens, whole and streamed, whatever the merges") {
  for_seeds(40, [](Dice& dice) {
    for (const json& file : {byte_level(dice), byte_fallback(dice)}) {
      const Tokenizer tokenizer(file.dump(), "tokenizer.json");
      for (int text = 0; text < 25; ++text) check_round_trip(tokenizer, any_text(dice));
    }
  });
}

}  // namespace
}  // namespace floret::test
