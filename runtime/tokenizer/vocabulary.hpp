#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/model/model_shape.hpp"
#include "runtime/tokenizer/setting.hpp"

namespace floret {

/// The model's tokens, by text and by id.
class Vocabulary {
public:
  explicit Vocabulary(const Setting& vocab);
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  std::size_t size() const { return tokens_.size(); }
  std::optional<TokenId> find(std::string_view token) const;
  std::optional<std::string_view> text(TokenId id) const;

private:
  std::vector<std::string> tokens_;  ///< What the two indexes point into.
  std::unordered_map<std::string_view, TokenId> by_text_;
  std::vector<const std::string*> by_id_;
};

}  // namespace floret
