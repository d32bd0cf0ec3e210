#pragma once

#include <cstddef>
#include <vector>

#include "kernels/ops/ops.hpp"
#include "kernels/storage/panels.hpp"

namespace floret {

/// No tile is higher. Six rows of one panel fill AVX2's sixteen registers, and most of NEON's.
constexpr int tile_rows = 6;

/// One long chain of additions would round several times worse than PyTorch's products do.
constexpr int run_depth = 128;

/// output = start + input × panels. Each run of terms, or group of quantized ones, is summed from
/// zero and then added to the total. So cutting a product by rows, by panels or between runs
/// changes no bit.
struct Product {
  Rows input;
  int rows = 0;
  int depth = 0;

  const std::byte* panels = nullptr;
  std::size_t panel_stride = 0;  ///< In bytes.
  int panel_count = 0;
  /// As a panel is read, the memory this many bytes further on is asked for.
  std::ptrdiff_t prefetch = 1024;
  /// Whether the rows are so few that the panels, which come from memory, set the pace.
  bool streams = false;

  const float* start = nullptr;  ///< Null stands for zeros.
  std::ptrdiff_t start_stride = 0;
  Rows output;  ///< Written in whole panels.
};

/// The product with one type of weights.
struct Multiplier {
  void (*multiply)(const Product& product);
  /// Quantized weights take their input as this leaves it. Null for the others.
  void (*round)(const float* row, int width, float* rounded) = nullptr;
  /// So many inputs take the room of so many floats in a product's input.
  int group_depth = 1;
  int group_floats = 1;

  int room_for(int inputs) const { return divide_up(inputs, group_depth) * group_floats; }
};

struct Softmax {
  float peak;   ///< The largest score, whose numerator is 1.
  float total;  ///< Of the numerators.
};

/// The single-threaded loops that are compiled once for each instruction set.
struct InstructionSet {
  const char* name;
  /// In the order of WeightType.
  std::array<Multiplier, weight_types.size()> multipliers;
  /// A layer norm, or an RMS norm when `bias` is null.
  void (*normalize)(const float* in, int width, const float* weight, const float* bias,
                    float epsilon, float* out);
  void (*activate)(Activation activation, const float* in, int width, float* out);
  /// Replaces the scores of some keys with softmax's numerators. The first key lies `distance`
  /// positions before the query.
  Softmax (*exponentiate)(float* scores, int count, float scale, float slope, int distance);

  const Multiplier& multiplier(WeightType type) const {
    return multipliers[static_cast<std::size_t>(type)];
  }
};

extern const InstructionSet avx512_set;
extern const InstructionSet avx2_set;
extern const InstructionSet neon_dot_set;
extern const InstructionSet neon_set;
extern const InstructionSet portable_set;

/// Those that this processor has, the fastest first.
std::vector<const InstructionSet*> supported_sets();
/// The set that FLORET_INSTRUCTION_SET names, else the fastest.
const InstructionSet& choose_instruction_set();

}  // namespace floret
