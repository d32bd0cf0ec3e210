#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/model/model_shape.hpp"
#include "runtime/tokenizer/decoder.hpp"
#include "runtime/tokenizer/fragment.hpp"

namespace floret {

/// The BPE pipeline that a tokenizer.json describes. Safe to use from several threads.
class Tokenizer {
public:
  /// `source` names the file in errors. A step that Floret does not have is refused by name.
  Tokenizer(std::string_view json, std::string_view source);

  /// With what the post-processor adds. Refuses text that is not UTF-8, naming the offset.
  std::vector<TokenId> encode(std::string_view text) const;
  /// What a chat template wrote, with nothing added. No special token overlaps a `quoted` span.
  std::vector<TokenId> encode_rendered(std::string_view text,
                                       std::span<const TextSpan> quoted) const;
  /// A copy for which the template's tags that `users_text` spells out count as special too.
  Tokenizer guarding(std::string_view chat_template, std::string_view users_text) const;
  /// Always valid UTF-8. Special tokens, and ids that the file lacks, give no text.
  std::string decode(std::span<const TokenId> ids) const;
  /// What a token adds in the middle of a text, which may be part of a character.
  std::string bytes_of(TokenId id) const;
  /// How a special token is written. Empty for any other.
  std::string_view special_text(TokenId id) const;
  std::optional<TokenId> find(std::string_view token) const;

private:
  friend class TextStream;
  Decoder fresh_decoder() const;
  Decoder::Tokens visible_tokens(std::span<const TokenId> ids) const;

  struct Pipeline;
  std::shared_ptr<const Pipeline> pipeline_;
  std::set<TokenId> markup_;
};

}  // namespace floret
