#include "runtime/tokenizer/text_stream.hpp"

#include <algorithm>
#include <utility>

#include "runtime/tokenizer/utf8.hpp"

namespace floret {

TextStream::TextStream(Tokenizer tokenizer, std::span<const TokenId> prompt)
    : tokenizer_(std::move(tokenizer)), decoder_(tokenizer_.fresh_decoder()) {
  decoder_.feed(tokenizer_.visible_tokens(prompt), Decoder::Input::continues);
  held_prompt_ = Decoder(decoder_).feed({}, Decoder::Input::ends);
}

std::string TextStream::push(TokenId id) {
  return without_prompt(
      decoder_.feed(tokenizer_.visible_tokens({&id, 1}), Decoder::Input::continues));
}

std::string TextStream::finish() { return without_prompt(decoder_.feed({}, Decoder::Input::ends)); }

std::string TextStream::without_prompt(std::string text) {
  if (text.empty()) return text;
  auto own = std::ranges::mismatch(text, std::exchange(held_prompt_, {})).in1;
  while (own != text.end() && utf8::is_continuation(*own)) --own;
  return {own, text.end()};
}

}  // namespace floret
