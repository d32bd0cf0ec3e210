#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/tokenizer/setting.hpp"
#include "runtime/tokenizer/vocabulary.hpp"

namespace floret {

/// The file's "model": spells a word in single characters, then merges neighbours by rank.
class Bpe {
public:
  explicit Bpe(const Setting& model);

  const Vocabulary& vocabulary() const { return vocabulary_; }
  /// Appends a word's tokens, in O(n log n): without a pre-tokenizer the whole text is one word.
  void encode(std::string_view word, std::vector<TokenId>& ids) const;

private:
  struct Merge {
    std::uint32_t rank;
    TokenId result;
  };

  void read_merges(const Setting& merges);
  const Merge* find_merge(TokenId left, TokenId right) const;
  std::vector<TokenId> spell(std::string_view word) const;
  bool spell_in_bytes(std::string_view symbol, std::vector<TokenId>& ids) const;
  TokenId unknown_id() const;
  void merge(std::vector<TokenId>& symbols) const;

  Vocabulary vocabulary_;
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::string continuing_prefix_;
  std::string end_suffix_;
  std::optional<std::string> unknown_token_;
  bool fuse_unknown_;
  bool byte_fallback_;
  bool ignore_merges_;
};

}  // namespace floret
