// Each set's loops against plain sums in double. It needs no LibTorch, so emulators run it too.
#include "kernels/simd/instruction_set.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <string>

#include <doctest/doctest.h>

namespace floret {
namespace {

using Floats = std::vector<float>;

Floats random_floats(int count, unsigned seed) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal;
  Floats floats(count);
  for (float& value : floats) value = normal(generator);
  return floats;
}

/// 13 rows times seven panels, which takes every shape of tile.
struct Trial {
  static constexpr int rows = 13;
  static constexpr int depth = 150;
  static constexpr int columns = 7 * panel_width;

  Trial(const InstructionSet& set, WeightType type)
      : multiplier(set.multiplier(type)),
        memory(PackedMatrix::bytes_for(type, depth, columns)),
        matrix(type, depth, columns, {memory.data(), [](std::byte*) {}}) {
    const Floats weights = random_floats(depth * columns, 1);
    REQUIRE(
        matrix.pack(0, columns, {std::as_bytes(std::span(weights)).data(), DType::f32, depth, 1}));
    // With 127 in every group, rounding to 8 bits keeps whole numbers, and int8's 16 keep 256ths.
    const float steps = type == WeightType::int8 ? 256 : 1;
    for (std::size_t i = 0; i < input.size(); ++i) {
      const float kept = std::round(input[i] * 50 * steps) / steps;
      input[i] = i % depth % 32 == 0 ? 127 : std::clamp(kept, -127.0F, 127.0F);
    }
  }

  Floats multiply(int first_row, int count) {
    Rows in = Rows{input.data(), depth}.from(first_row);
    const int room = multiplier.room_for(depth);
    Floats rounded(static_cast<std::size_t>(count) * room);
    if (multiplier.round) {
      const Rows out{rounded.data(), room};
      for (int row = 0; row < count; ++row) multiplier.round(in[row], depth, out[row]);
      in = out;
    }
    Floats output(static_cast<std::size_t>(count) * columns);
    multiplier.multiply({.input = in,
                         .rows = count,
                         .depth = depth,
                         .panels = matrix.panel(0),
                         .panel_stride = matrix.panel_bytes(),
                         .panel_count = matrix.panels(),
                         .start = bias.data(),
                         .output = {output.data(), columns}});
    return output;
  }

  double exact(std::ptrdiff_t row, int column) const {
    Floats weights(depth);
    matrix.unpack(column, 1, {weights.data(), 1});
    return std::inner_product(weights.begin(), weights.end(), input.begin() + row * depth,
                              double{bias[column]}, std::plus{}, std::multiplies<double>{});
  }

  const Multiplier& multiplier;
  std::vector<std::byte> memory;
  PackedMatrix matrix;
  Floats input = random_floats(rows * depth, 2);
  Floats bias = random_floats(columns, 3);
};

TEST_CASE("every set multiplies every type, with the same bits for any number of rows") {
  for (const InstructionSet* set : supported_sets()) {
    for (const WeightType type : weight_types) {
      INFO(std::string(set->name), " ", std::string(name_of(type)));
      Trial trial(*set, type);
      const Floats all = trial.multiply(0, Trial::rows);
      double worst = 0;
      for (int i = 0; i < std::ssize(all); ++i) {
        const double miss = all[i] - trial.exact(i / Trial::columns, i % Trial::columns);
        if (!(std::fabs(miss) <= worst)) worst = std::fabs(miss);
      }
      CHECK(worst < 2e-3);  // The sums reach 2,000, where floats lie 1e-4 apart.
      for (int count = 1; count <= tile_rows; ++count) {
        const Floats some = trial.multiply(1, count);
        CHECK(std::equal(some.begin(), some.end(), all.begin() + Trial::columns));
      }
    }
  }
}

TEST_CASE("every set normalizes, activates and exponentiates a row") {
  constexpr int width = 83;
  const Floats row = random_floats(width, 1);
  const Floats ones(width, 1);
  const double mean_square = std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / width;
  const double peak = std::ranges::max(row);
  for (const InstructionSet* set : supported_sets()) {
    INFO(std::string(set->name));
    Floats normalized(width);
    Floats activated(width);
    Floats numerators = row;
    set->normalize(row.data(), width, ones.data(), nullptr, 0, normalized.data());
    set->activate(Activation::silu, row.data(), width, activated.data());
    const float total = set->exponentiate(numerators.data(), width, 1, 0, width).total;
    CHECK(total == doctest::Approx(std::accumulate(numerators.begin(), numerators.end(), 0.0)));
    for (int i = 0; i < width; ++i) {
      CHECK(normalized[i] == doctest::Approx(row[i] / std::sqrt(mean_square)));
      CHECK(activated[i] == doctest::Approx(row[i] / (1 + std::exp(-double{row[i]}))));
      CHECK(numerators[i] == doctest::Approx(std::exp(row[i] - peak)));
    }
  }
}

TEST_CASE("the set that is chosen is one of those tested") {
  CHECK(std::ranges::count(supported_sets(), &choose_instruction_set()) == 1);
}

}  // namespace
}  // namespace floret
