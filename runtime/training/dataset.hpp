#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/chat/chat_template.hpp"
#include "runtime/training/objective.hpp"
#include "runtime/training/passages.hpp"

namespace floret {

/// How a model reads text.
struct Tokenizing {
  std::function<std::vector<TokenId>(std::string_view)> encode;
  /// The first is appended to a text that ends with none of them.
  std::vector<TokenId> end_tokens;
  int vocab_size = 0;
  int max_length = 0;
  /// Only conversations need it.
  std::function<Transcript(const Conversation&)> transcribe = nullptr;
};

struct Dataset {
  std::vector<Example> examples;
  std::size_t truncated = 0;
  std::size_t dropped = 0;  ///< For having no token to predict, perhaps once truncated.

  /// In hex, of the examples in their order.
  std::string digest() const;
};

/// Refuses, naming `source`, a token that the model lacks and data with nothing to predict.
Dataset make_dataset(std::span<const Passage> passages, const Tokenizing& tokenizing,
                     std::string_view source);

std::int64_t count_targets(std::span<const Example> examples);

}  // namespace floret
