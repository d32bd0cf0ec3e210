#include "runtime/tokenizer/bpe.hpp"

#include <numeric>
#include <queue>
#include <utility>

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/tokenizer/spelling.hpp"
#include "runtime/tokenizer/utf8.hpp"

namespace floret {
namespace {

std::uint64_t pair_key(TokenId left, TokenId right) {
  return static_cast<std::uint64_t>(left) << 32U | static_cast<std::uint32_t>(right);
}

std::string type_of(const Setting& model) {
  if (model["type"]) return model.type();
  // The oldest files leave it to be inferred.
  if (model["vocab"].json().is_array()) return "Unigram";
  return model["max_input_chars_per_word"] ? "WordPiece" : "BPE";
}

Setting require_bpe(const Setting& model) {
  if (const std::string type = type_of(model); type != "BPE") {
    model.reject(fmt::format("is {:.60}, and Floret supports only BPE", type));
  }
  if (model["dropout"] && model["dropout"].json() != 0) model["dropout"].reject_choice("none");
  return model;
}

/// Each character of a text is looked up with it.
std::string read_affix(const Setting& affix) {
  constexpr std::size_t longest = 256;
  std::string text = affix.text_or_empty();
  if (text.size() > longest) affix.reject(fmt::format("is longer than {} bytes", longest));
  return text;
}

using Halves = std::pair<std::string_view, std::string_view>;

/// Reads "a b" or ["a", "b"].
std::optional<Halves> halves_of(const nlohmann::json& merge) {
  const auto view = [](const nlohmann::json& text) -> std::string_view {
    return text.get_ref<const std::string&>();
  };
  if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string()) {
    return Halves{view(merge[0]), view(merge[1])};
  }
  const std::string_view line = merge.is_string() ? view(merge) : "";
  const std::size_t space = line.find(' ');
  if (space == std::string_view::npos || space != line.rfind(' ')) return std::nullopt;
  return Halves{line.substr(0, space), line.substr(space + 1)};
}

/// The heading of the merges.txt that a file was converted from.
bool is_heading(const nlohmann::json& merge) {
  return merge.is_string() && merge.get_ref<const std::string&>().starts_with("#version");
}

}  // namespace

Bpe::Bpe(const Setting& model)
    : vocabulary_(require_bpe(model)["vocab"]),
      continuing_prefix_(read_affix(model["continuing_subword_prefix"])),
      end_suffix_(read_affix(model["end_of_word_suffix"])),
      fuse_unknown_(model["fuse_unk"].flag(false)),
      byte_fallback_(model["byte_fallback"].flag(false)),
      ignore_merges_(model["ignore_merges"].flag(false)) {
  if (model["unk_token"]) unknown_token_ = model["unk_token"].text();
  read_merges(model["merges"]);
}

void Bpe::read_merges(const Setting& merges) {
  const nlohmann::json& list = merges.json();
  if (!list.is_array()) merges.reject("should be a list");
  merges_.reserve(list.size());
  std::string joined;
  for (std::uint32_t rank = 0; rank < list.size(); ++rank) {
    if (is_heading(list[rank])) continue;
    const std::optional<Halves> halves = halves_of(list[rank]);
    if (!halves) merges.item(rank).reject(R"(should be two tokens, as "a b" or ["a", "b"])");
    const auto id_of = [&](std::string_view token) {
      if (const auto id = vocabulary_.find(token)) return *id;
      merges.item(rank).reject(
          fmt::format("needs '{:.60}', which is not in the vocabulary", token));
    };
    const auto [left, right] = *halves;
    const TokenId left_id = id_of(left);
    const TokenId right_id = id_of(right);
    joined.assign(left).append(right.substr(std::min(continuing_prefix_.size(), right.size())));
    merges_[pair_key(left_id, right_id)] = {rank, id_of(joined)};
  }
}

void Bpe::encode(std::string_view word, std::vector<TokenId>& ids) const {
  if (const auto whole = ignore_merges_ ? vocabulary_.find(word) : std::nullopt) {
    ids.push_back(*whole);
    return;
  }
  std::vector<TokenId> symbols = spell(word);
  merge(symbols);
  ids.insert(ids.end(), symbols.begin(), symbols.end());
}

const Bpe::Merge* Bpe::find_merge(TokenId left, TokenId right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

std::vector<TokenId> Bpe::spell(std::string_view word) const {
  std::vector<TokenId> ids;
  ids.reserve(word.size());
  // As in `tokenizers`, an unknown token waits for the next known character, even across bytes.
  bool unknown_waits = false;
  const auto settle_unknown = [&] {
    if (std::exchange(unknown_waits, false)) ids.push_back(unknown_id());
  };
  std::string symbol;
  utf8::for_each_character(word, [&](std::string_view character) {
    symbol.clear();
    if (character.begin() != word.begin()) symbol += continuing_prefix_;
    symbol += character;
    if (character.end() == word.end()) symbol += end_suffix_;

    if (const auto id = vocabulary_.find(symbol)) {
      settle_unknown();
      ids.push_back(*id);
    } else if (!spell_in_bytes(symbol, ids) && unknown_token_) {
      if (!fuse_unknown_) settle_unknown();
      unknown_waits = true;
    }
  });
  settle_unknown();
  return ids;
}

bool Bpe::spell_in_bytes(std::string_view symbol, std::vector<TokenId>& ids) const {
  if (!byte_fallback_) return false;
  const std::size_t size_before = ids.size();
  for (const char byte : symbol) {
    const auto id = vocabulary_.find(to_byte_token(byte));
    if (!id) {
      ids.resize(size_before);
      return false;
    }
    ids.push_back(*id);
  }
  return true;
}

// Files that never need their unknown token sometimes lack it, so loading does not check.
TokenId Bpe::unknown_id() const {
  const std::string token = unknown_token_.value_or("");
  if (const auto id = vocabulary_.find(token)) return *id;
  refuse("this text needs the tokenizer's unk_token '{}', which is not in its vocabulary", token);
}

void Bpe::merge(std::vector<TokenId>& symbols) const {
  constexpr TokenId absorbed = -1;
  struct Candidate {
    std::uint32_t rank;
    std::ptrdiff_t left;
    TokenId result;
    auto operator<=>(const Candidate&) const = default;
  };

  // The symbols not yet absorbed form a linked list.
  const std::ptrdiff_t count = std::ssize(symbols);
  std::vector<std::ptrdiff_t> previous(count);
  std::vector<std::ptrdiff_t> next(count);
  std::iota(previous.begin(), previous.end(), -1);
  std::iota(next.begin(), next.end(), 1);
  const auto merge_at = [&](std::ptrdiff_t left) -> const Merge* {
    if (left < 0 || symbols[left] == absorbed || next[left] == count) return nullptr;
    return find_merge(symbols[left], symbols[next[left]]);
  };
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto propose = [&](std::ptrdiff_t left) {
    if (const Merge* found = merge_at(left)) queue.push({found->rank, left, found->result});
  };

  for (std::ptrdiff_t left = 0; left < count; ++left) propose(left);
  while (!queue.empty()) {
    const auto [rank, left, result] = queue.top();
    queue.pop();
    const Merge* current = merge_at(left);
    if (current == nullptr || current->result != result) continue;  // A neighbour merged first.
    const std::ptrdiff_t right = next[left];
    symbols[left] = result;
    symbols[right] = absorbed;
    next[left] = next[right];
    if (next[left] != count) previous[next[left]] = left;
    propose(previous[left]);
    propose(left);
  }
  std::erase(symbols, absorbed);
}

}  // namespace floret
