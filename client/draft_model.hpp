#pragma once

#include "client/language_model.hpp"
#include "runtime/speculation/drafter.hpp"

namespace floret {

/// A small model, run whole in this process, whose likeliest token is the guess. It serves one
/// text at a time.
class DraftModel final : public Drafter {
public:
  /// Refuses a model whose vocabulary is not the target's.
  DraftModel(const std::string& name, const LanguageModel& target, ComputeOptions options);

  std::optional<Grounds> grounds(std::span<const TokenId> text) const override;
  TokenId guess(std::span<const TokenId> text) override;
  void catch_up(std::span<const TokenId> text) override;

private:
  std::size_t cached_of(std::span<const TokenId> text) const;
  Tensor feed(std::span<const TokenId> text);

  Model model_;
  int context_length_;
  int vocab_size_;  ///< The ids that both models have.
  Engine engine_;
  std::shared_ptr<const Ends> ends_;
  std::vector<std::shared_ptr<const Block>> blocks_;
  CachedRow row_;
  std::vector<TokenId> cached_;
};

}  // namespace floret
