#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "runtime/tokenizer/fragment.hpp"
#include "runtime/tokenizer/normalizer.hpp"
#include "runtime/tokenizer/vocabulary.hpp"

namespace floret {

struct AddedToken {
  TokenId id;
  std::string text;  ///< Normalized, if the token is.
  bool special;
  bool normalized;
  bool single_word;
  bool lstrip;
  bool rstrip;
};

/// Added tokens that are to count as special in quoted text.
using Markup = std::set<TokenId>;

/// Finds the longest of some tokens that a text starts with.
class TokenTrie {
public:
  void insert(const AddedToken& token);
  /// A special token may have at most `special_reach` bytes.
  const AddedToken* longest_prefix(std::string_view text, std::size_t special_reach,
                                   const Markup& markup) const;

private:
  struct Node {
    std::map<char, std::size_t> children;
    std::optional<AddedToken> token;
  };
  std::vector<Node> nodes_{1};
};

/// The file's "added_tokens", which are cut out of the text before the model sees it.
class AddedTokens {
public:
  /// A token, or the text between two. Never empty.
  using Piece = std::variant<TokenId, Fragment>;

  AddedTokens(const Setting& list, const Vocabulary& vocabulary, Normalizer normalizer);

  /// The one place where text is recognised as a special token, which it never is where it
  /// overlaps one of the ordered spans in `quoted`. What remains is normalized.
  std::vector<Piece> extract(std::string_view text, std::span<const TextSpan> quoted,
                             const Markup& markup) const;
  /// Those that are not special, but look like tags and stand in both texts.
  Markup tags_in(std::string_view one, std::string_view other) const;

  std::optional<TokenId> find(std::string_view content) const;
  const AddedToken* with_id(TokenId id) const;

private:
  Normalizer normalizer_;
  std::map<std::string, TokenId, std::less<>> ids_;
  std::map<TokenId, AddedToken> tokens_;
  TokenTrie in_raw_text_;
  TokenTrie in_normalized_text_;
  bool has_normalized_special_ = false;
};

}  // namespace floret
