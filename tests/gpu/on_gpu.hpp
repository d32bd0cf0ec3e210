#pragma once

#include "tests/kernels/harness.hpp"
#include "tests/simulated_gpu/simulated_gpu.hpp"
#include "tests/support/fixtures.hpp"

namespace floret::test {

inline constexpr std::array weight_types{WeightType::f32, WeightType::bf16, WeightType::f16,
                                         WeightType::int8, WeightType::int4};
/// Between them they have every op, and every kind of attention.
inline const std::vector<std::string> varied_fixtures{
    "llama-biased", "bloom", "gpt2", "mixtral", "qwen3_moe", "falcon-grouped", "falcon-alibi"};

inline ComputeOptions on_gpu(WeightType weights = WeightType::f32, int index = 0) {
  return {
      .weights = weights, .kernels = Kernels::libtorch, .device = {DeviceName::Kind::cuda, index}};
}

/// Random activations.
inline Tensor tokens_for(const Loaded& loaded, int count, unsigned seed = 1) {
  return random_tensor({count, loaded.model.shape().hidden_size}, seed);
}

/// Takes each row so many random tokens further.
inline Tensor step_on(Loaded& loaded, std::span<CachedRow> rows, std::span<const int> counts) {
  int tokens = 0;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    rows[i].position += rows[i].count;
    rows[i].count = counts[i];
    tokens += counts[i];
  }
  return loaded.engine.step(loaded.blocks, tokens_for(loaded, tokens, tokens), rows);
}

}  // namespace floret::test
