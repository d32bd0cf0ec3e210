#pragma once

#include <cstddef>

#include "kernels/ops/ops.hpp"
#include "kernels/storage/panels.hpp"

namespace floret {

/// Six rows of one panel fill AVX2's sixteen registers, and most of NEON's.
constexpr int tile_rows = 6;

/// One long chain of additions would round several times worse than PyTorch's products do.
constexpr int run_depth = 128;

/// output = start + input × panels. Each run of run_depth terms is summed in order from zero, and
/// then added to the total. So cutting a product by rows, by panels or between runs changes no bit.
struct Product {
  Rows input;
  int rows = 0;
  int depth = 0;

  DType dtype = DType::f32;
  const std::byte* panels = nullptr;
  std::size_t panel_stride = 0;  ///< In bytes.
  int panel_count = 0;
  /// As a panel is read, the memory this many bytes further on is asked for.
  std::ptrdiff_t prefetch = 1024;

  const float* start = nullptr;  ///< Null stands for zeros.
  std::ptrdiff_t start_stride = 0;
  Rows output;  ///< Written in whole panels.
};

/// The single-threaded loops that are compiled once for each instruction set.
struct InstructionSet {
  const char* name;
  void (*multiply)(const Product& product);
  /// A layer norm, or an RMS norm when `bias` is null.
  void (*normalize)(const float* in, int width, const float* weight, const float* bias,
                    float epsilon, float* out);
  void (*activate)(Activation activation, const float* in, int width, float* out);
  /// Replaces the scores of keys 0 to count - 1, as the last of them sees them, with softmax's
  /// numerators. Returns its denominator.
  float (*exponentiate)(float* scores, int count, float scale, float slope);
};

extern const InstructionSet portable_set;
extern const InstructionSet avx2_set;

/// The set that FLORET_INSTRUCTION_SET names, else the fastest that this processor has.
const InstructionSet& choose_instruction_set();

}  // namespace floret
