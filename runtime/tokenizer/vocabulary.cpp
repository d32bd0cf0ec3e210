#include "runtime/tokenizer/vocabulary.hpp"

#include <nlohmann/json.hpp>

namespace floret {

Vocabulary::Vocabulary(const Setting& vocab) {
  if (!vocab.json().is_object()) vocab.reject("should be an object from tokens to ids");
  const auto& entries = vocab.json().get_ref<const nlohmann::json::object_t&>();
  tokens_.reserve(entries.size());
  by_text_.reserve(entries.size());
  for (const auto& [token, value] : entries) {
    // Making a Setting costs more than all the rest, so only a wrong id gets one.
    const bool sound =
        value.is_number_unsigned() && value.get<std::uint64_t>() <= Setting::max_number;
    const TokenId id = sound ? value.get<TokenId>() : vocab[token].number();
    const std::string& kept = tokens_.emplace_back(token);
    by_text_.emplace(kept, id);
    if (id >= std::ssize(by_id_)) by_id_.resize(id + 1);
    by_id_[id] = &kept;
  }
}

std::optional<TokenId> Vocabulary::find(std::string_view token) const {
  const auto found = by_text_.find(token);
  if (found == by_text_.end()) return std::nullopt;
  return found->second;
}

std::optional<std::string_view> Vocabulary::text(TokenId id) const {
  if (id < 0 || id >= std::ssize(by_id_) || by_id_[id] == nullptr) return std::nullopt;
  return *by_id_[id];
}

}  // namespace floret
