#include "client/draft_model.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "client/sampler.hpp"
#include "runtime/base/json.hpp"

namespace floret {
namespace {

// After a draft that was all right, the text has two new tokens. They share the next guess's pass.
constexpr std::size_t usual_lag = 2;

/// Null if the model has no tokenizer to tell.
nlohmann::json vocabulary_of(Repository& repository) {
  constexpr const char* file = "tokenizer.json";
  const auto text = repository.read(file);
  if (!text) return nullptr;
  const nlohmann::json tokenizer = parse_json(*text, repository.describe(file));
  const nlohmann::json::json_pointer vocabulary("/model/vocab");
  return tokenizer.contains(vocabulary) ? tokenizer[vocabulary] : nullptr;
}

Model open_draft(const std::string& name, const LanguageModel& target, ComputeOptions options) {
  const auto checkpoint = std::make_shared<const Checkpoint>(Repository::open(name));
  Model model(checkpoint, options);
  const nlohmann::json ours = vocabulary_of(checkpoint->repository());
  const nlohmann::json theirs = vocabulary_of(target.repository());
  const bool can_compare = !ours.is_null() && !theirs.is_null();
  // Qwen's models share a tokenizer, and pad their embeddings to different sizes.
  if (!can_compare && model.shape().vocab_size != target.shape().vocab_size) {
    refuse("the draft model {} must have the vocabulary of {}, but has {} tokens instead of {}",
           name, target.card().name, model.shape().vocab_size, target.shape().vocab_size);
  }
  if (can_compare && ours != theirs) {
    refuse("the draft model {} must have the vocabulary of {}, but its tokenizer has other tokens",
           name, target.card().name);
  }
  return model;
}

}  // namespace

DraftModel::DraftModel(const std::string& name, const LanguageModel& target, ComputeOptions options)
    : model_(open_draft(name, target, options)),
      context_length_(std::min(model_.shape().context_length, target.shape().context_length)),
      vocab_size_(std::min(model_.shape().vocab_size, target.shape().vocab_size)),
      engine_(model_,
              static_cast<std::size_t>(model_.shape().num_blocks) * pages_for(context_length_)),
      ends_(model_.load_ends()) {
  for (int block = 0; block < model_.shape().num_blocks; ++block) {
    blocks_.push_back(model_.load_block(block));
  }
  row_.tables.resize(blocks_.size());
  PageId next = 0;
  for (int page = 0; page < pages_for(context_length_); ++page) {
    for (PageTable& table : row_.tables) table.push_back(next++);
  }
}

std::optional<Grounds> DraftModel::grounds(std::span<const TokenId> text) const {
  if (std::ssize(text) > context_length_) return std::nullopt;
  return Grounds::fair;
}

TokenId DraftModel::guess(std::span<const TokenId> text) {
  const Tensor hidden = feed(text);
  const Tensor last = hidden.slice(hidden.size(0) - 1, hidden.size(0));
  return likeliest(engine_.logits(*ends_, last).floats().first(vocab_size_));
}

void DraftModel::catch_up(std::span<const TokenId> text) {
  if (grounds(text) && text.size() - cached_of(text) > usual_lag) feed(text.first(text.size() - 1));
}

std::size_t DraftModel::cached_of(std::span<const TokenId> text) const {
  return std::ranges::mismatch(text, cached_).in1 - text.begin();
}

/// Runs what the cache lacks of the text, and the last token in any case.
Tensor DraftModel::feed(std::span<const TokenId> text) {
  cached_.resize(cached_of(text.first(text.size() - 1)));
  const auto fresh = text.subspan(cached_.size());
  row_.position = static_cast<int>(cached_.size());
  row_.count = static_cast<int>(fresh.size());
  // Any other token can stand for the target's padding: at worst a guess is wrong.
  std::vector known(fresh.begin(), fresh.end());
  std::ranges::replace_if(known, [&](TokenId id) { return id >= vocab_size_; }, 0);
  Tensor hidden = engine_.step(blocks_, engine_.embed(*ends_, known, row_.position), {&row_, 1});
  cached_.insert(cached_.end(), fresh.begin(), fresh.end());
  return hidden;
}

}  // namespace floret
