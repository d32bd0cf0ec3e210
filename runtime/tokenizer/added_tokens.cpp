#include "runtime/tokenizer/added_tokens.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "runtime/tokenizer/pattern.hpp"
#include "runtime/tokenizer/utf8.hpp"

namespace floret {
namespace {

using Piece = AddedTokens::Piece;

bool is_word_character(std::string_view character) {
  static const Pattern word = Pattern::regex(fmt::format("[{}]", word_characters));
  return !character.empty() && word.partition(character).front().matched;
}

bool touches_word(std::string_view before, std::string_view after) {
  return is_word_character(utf8::last_character(before)) ||
         is_word_character(utf8::first_character(after));
}

using Spans = std::span<const TextSpan>;

/// Those that end after `at`.
Spans from(Spans spans, std::size_t at) {
  return {std::ranges::upper_bound(spans, at, {}, &TextSpan::end), spans.end()};
}

/// Where the quoted parts of `raw`, which starts at `offset`, are in its normalized form.
std::vector<TextSpan> follow(Spans quoted, std::string_view raw, std::size_t offset,
                             std::string_view normalized, const Normalizer& normalizer) {
  // A stretch is measured behind the one before it, since a normalizer may add to a text's start.
  TextSpan last{0, 0};
  std::size_t reached = 0;
  const auto advance = [&](std::size_t to) {
    const auto size_until = [&](std::size_t end) {
      return normalizer.normalize({std::string(raw.substr(last.begin, end - last.begin))})
          .text.size();
    };
    if (to == last.end) return reached;
    const std::size_t before = size_until(last.end);
    reached += std::max(size_until(to), before) - before;
    last = {last.end, to};
    return reached;
  };
  std::vector<TextSpan> moved;
  for (const auto& [begin, end] : from(quoted, offset)) {
    if (begin >= offset + raw.size()) break;
    moved.push_back(
        {advance(std::max(begin, offset) - offset), advance(std::min(end - offset, raw.size()))});
  }
  // If the parts do not add up, none of it can be told from quoted text.
  if (!moved.empty() && advance(raw.size()) != normalized.size()) return {{0, normalized.size()}};
  return moved;
}

/// Cuts out the leftmost, and then the longest, tokens. `keep` gets the text between two, and
/// its offset.
template <class Keep>
void cut(const Fragment& fragment, const TokenTrie& tokens, Spans quoted, const Markup& markup,
         std::vector<Piece>& pieces, Keep keep) {
  const std::string_view text = fragment.text;
  std::size_t taken = 0;
  for (std::size_t at = 0; at < text.size();) {
    while (!quoted.empty() && quoted.front().end <= at) quoted = quoted.subspan(1);
    const std::size_t unquoted = quoted.empty() ? text.size() : std::max(quoted.front().begin, at);
    const AddedToken* token = tokens.longest_prefix(text.substr(at), unquoted - at, markup);
    if (token == nullptr) {
      ++at;
      continue;
    }
    std::size_t begin = std::exchange(at, at + token->text.size());
    const std::string_view before = text.substr(0, begin);
    const std::string_view after = text.substr(at);
    if (token->single_word && touches_word(before, after)) continue;

    if (token->lstrip) {
      const std::string_view free = before.substr(std::min(taken, begin));
      begin = taken + free.size() - utf8::trailing_space(free);
    }
    // Space that an earlier token stripped is not scanned again.
    const std::size_t reach = std::max(at, taken);
    const std::size_t end = token->rstrip ? reach + utf8::leading_space(text.substr(reach)) : at;
    if (taken < begin) keep(fragment.slice(taken, begin), taken);
    if (begin < end) pieces.emplace_back(token->id);
    taken = end;
  }
  if (taken < text.size()) keep(fragment.slice(taken, text.size()), taken);
}

}  // namespace

void TokenTrie::insert(const AddedToken& token) {
  std::size_t node = 0;
  for (const char byte : token.text) {
    node = nodes_[node].children.try_emplace(byte, nodes_.size()).first->second;
    if (node == nodes_.size()) nodes_.emplace_back();
  }
  nodes_[node].token = token;
}

const AddedToken* TokenTrie::longest_prefix(std::string_view text, std::size_t special_reach,
                                            const Markup& markup) const {
  const AddedToken* longest = nullptr;
  const Node* node = nodes_.data();
  for (const char byte : text) {
    const auto child = node->children.find(byte);
    if (child == node->children.end()) break;
    node = &nodes_[child->second];
    if (!node->token) continue;
    const AddedToken& token = *node->token;
    const bool is_special = token.special || markup.contains(token.id);
    if (!is_special || token.text.size() <= special_reach) longest = &token;
  }
  return longest;
}

AddedTokens::AddedTokens(const Setting& list, const Vocabulary& vocabulary, Normalizer normalizer)
    : normalizer_(std::move(normalizer)) {
  // `tokenizers` numbers new tokens from the end of the vocabulary, whatever the file's "id" says.
  auto next_id = static_cast<TokenId>(vocabulary.size());
  for (const Setting& entry : list ? list.items() : std::vector<Setting>{}) {
    const std::string content = entry["content"].text();
    if (content.empty()) continue;
    const auto [known, is_new] = ids_.try_emplace(content);
    if (is_new) {
      const auto in_vocabulary = vocabulary.find(content);
      known->second = in_vocabulary ? *in_vocabulary : next_id++;
    }
    const bool special = entry["special"].flag(false);
    const bool normalized = entry["normalized"].flag(!special);
    tokens_[known->second] = {
        .id = known->second,
        .text = normalized ? normalizer_.normalize({content}).text : content,
        .special = special,
        .normalized = normalized,
        .single_word = entry["single_word"].flag(false),
        .lstrip = entry["lstrip"].flag(false),
        .rstrip = entry["rstrip"].flag(false),
    };
  }
  for (const auto& [id, token] : tokens_) {
    (token.normalized ? in_normalized_text_ : in_raw_text_).insert(token);
    if (token.normalized && token.special) has_normalized_special_ = true;
  }
}

std::vector<Piece> AddedTokens::extract(std::string_view text, Spans quoted,
                                        const Markup& markup) const {
  std::vector<Piece> pieces;
  const auto keep = [&](Fragment part, std::size_t) { pieces.emplace_back(std::move(part)); };
  cut({std::string(text), true}, in_raw_text_, quoted, markup, pieces,
      [&](Fragment part, std::size_t at) {
        const std::string_view raw = text.substr(at, part.text.size());
        const Fragment normalized = normalizer_.normalize(std::move(part));
        const Spans watched = has_normalized_special_ || !markup.empty() ? quoted : Spans();
        cut(normalized, in_normalized_text_, follow(watched, raw, at, normalized.text, normalizer_),
            markup, pieces, keep);
      });
  return pieces;
}

Markup AddedTokens::tags_in(std::string_view one, std::string_view other) const {
  Markup tags;
  for (const auto& [content, id] : ids_) {
    const bool is_tag = content.starts_with('<') || content.starts_with('[');
    if (is_tag && !tokens_.at(id).special && one.find(content) != std::string_view::npos &&
        other.find(content) != std::string_view::npos) {
      tags.insert(id);
    }
  }
  return tags;
}

std::optional<TokenId> AddedTokens::find(std::string_view content) const {
  const auto found = ids_.find(content);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

const AddedToken* AddedTokens::with_id(TokenId id) const {
  const auto found = tokens_.find(id);
  return found == tokens_.end() ? nullptr : &found->second;
}

}  // namespace floret
