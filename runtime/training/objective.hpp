#pragma once

#include <span>
#include <utility>
#include <vector>

#include "runtime/adapter/adapter.hpp"
#include "runtime/model/model_shape.hpp"
#include "runtime/tokenizer/token_range.hpp"

namespace floret {

/// A text whose tokens from `first_target` on are to be predicted. The first never is.
struct Example {
  std::vector<TokenId> ids;
  int first_target = 1;
  /// Later stretches that are only read, in order.
  std::vector<TokenRange> gaps = {};

  std::vector<TokenRange> target_runs() const {
    std::vector<TokenRange> runs{{first_target, static_cast<int>(ids.size())}};
    for (const TokenRange& gap : gaps)
      runs.push_back({gap.end, std::exchange(runs.back().end, gap.begin)});
    return runs;
  }

  int targets() const {
    int count = 0;
    for (const TokenRange& run : target_runs()) count += run.size();
    return count;
  }
};

/// The mean cross-entropy over all the targets of some examples, as a function of an adapter.
class Objective {
public:
  struct Slope {
    double loss = 0;
    Adapter gradient;
  };

  virtual ~Objective() = default;

  virtual double loss(const Adapter& adapter, std::span<const Example> examples) = 0;
  /// Refuses an adapter with LoRA on the embeddings or the head.
  virtual Slope slope(const Adapter& adapter, std::span<const Example> examples) = 0;
  /// [tokens, hidden]: the model's own vectors for these tokens, from which a prompt may start.
  virtual Tensor embeddings(std::span<const TokenId> ids) = 0;
};

}  // namespace floret
