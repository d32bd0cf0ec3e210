#include "runtime/wire/row_formats.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "runtime/base/elements.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/finite.hpp"
#include "runtime/base/rounding.hpp"

// Only IEEE's exactly rounded operations appear here, in a fixed order, so that all machines agree.
// They are done in double, where no sum or difference of floats overflows.
namespace floret {
namespace {

static_assert(std::endian::native == std::endian::little);

using Row = std::span<const float>;

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

template <class Value>
void put(std::byte*& out, Value value) {
  std::memcpy(out, &value, sizeof value);
  out += sizeof value;
}

template <class Value>
Value take(const std::byte*& in) {
  const auto value = read_unaligned<Value>(in, 0);
  in += sizeof value;
  return value;
}

/// A finite value stays finite.
float saturate(double value, double largest) {
  return static_cast<float>(std::isfinite(value) ? std::clamp(value, -largest, largest) : value);
}

/// Which of `steps` even steps from 0 to 1 is nearest.
int nearest_step(double fraction, int steps) {
  const int half_steps = static_cast<int>(2 * fraction * steps);
  return (half_steps + 1) / 2;
}

template <class Half>
struct Halves {
  static std::size_t size(std::size_t width) { return width * sizeof(Half); }

  static void write(Row row, std::byte* out) {
    for (const float value : row) put(out, narrow<Half>(saturate(value, Half::largest)));
  }

  static void read(const std::byte* in, std::span<float> row) {
    for (float& value : row) value = widen(take<Half>(in));
  }
};

/// The mean and the deviation, then how many deviations each value lies from the mean.
struct Standardised {
  static std::size_t size(std::size_t width) { return 2 * sizeof(float) + width * sizeof(Float16); }

  static void write(Row row, std::byte* out) {
    const auto width = static_cast<double>(row.size());
    double sum = 0;
    for (const float value : row) sum += value;
    const double mean = static_cast<float>(sum / width);
    double squares = 0;
    for (const float value : row) squares += (value - mean) * (value - mean);
    const float deviation = saturate(std::sqrt(squares / width), std::numeric_limits<float>::max());
    put(out, static_cast<float>(mean));
    put(out, deviation);
    for (const float value : row) {
      put(out, narrow<Float16>(deviation > 0 ? static_cast<float>((value - mean) / deviation) : 0));
    }
  }

  static void read(const std::byte* in, std::span<float> row) {
    const double mean = take<float>(in);
    const double deviation = take<float>(in);
    for (float& value : row) {
      value =
          saturate(mean + deviation * widen(take<Float16>(in)), std::numeric_limits<float>::max());
    }
  }
};

std::array<float, 2> extremes(Row row) {
  const auto [least, most] = std::ranges::minmax(row);
  return {least, most};
}

// They crowd at the ends, so that a residual stream's few huge values get knots of their own.
std::array<float, 16> quantiles(Row row) {
  constexpr std::array<std::size_t, 8> in_512ths{0, 1, 2, 6, 16, 48, 112, 208};
  std::vector<float> sorted(row.begin(), row.end());
  std::ranges::stable_sort(sorted);  // Stable, as 0 and -0 are equal but differ in their bits.
  std::array<float, 16> knots{};
  for (std::size_t i = 0; i < in_512ths.size(); ++i) {
    const std::size_t rank = sorted.size() * in_512ths[i] / 512;
    knots[i] = sorted[rank];
    knots[knots.size() - 1 - i] = sorted[sorted.size() - 1 - rank];
  }
  return knots;
}

/// Some rising knots, then each value as one of 256 levels, evenly spaced from knot to knot.
template <auto choose_knots>
struct Levels {
  using Knots = decltype(choose_knots(Row{}));
  static constexpr int spans = std::tuple_size_v<Knots> - 1;
  static constexpr int steps = 255 / spans;
  static_assert(spans * steps == 255);

  static std::size_t size(std::size_t width) { return sizeof(Knots) + width; }

  static std::uint8_t level_of(float value, const Knots& knots) {
    const auto above = std::lower_bound(knots.begin() + 1, knots.end() - 1, value);
    const auto span = static_cast<int>(above - knots.begin() - 1);
    const double low = knots[span];
    const double length = *above - low;
    return span * steps + (length > 0 ? nearest_step((value - low) / length, steps) : 0);
  }

  static void write(Row row, std::byte* out) {
    Knots knots;
    knots.fill(not_a_number);
    if (all_finite(row)) knots = choose_knots(row);
    put(out, knots);
    for (const float value : row) put(out, level_of(value, knots));
  }

  static void read(const std::byte* in, std::span<float> row) {
    const auto knots = take<Knots>(in);
    for (float& value : row) {
      const int level = take<std::uint8_t>(in);
      const int span = std::min(level / steps, spans - 1);
      const double step = level - span * steps;
      value = static_cast<float>((knots[span] * (steps - step) + knots[span + 1] * step) / steps);
    }
  }
};

/// For each block its largest magnitude, then each value's signed square root as a share of that.
/// Roots give small values the finer steps, and an outlier coarsens only its own block.
struct Blockwise {
  static constexpr std::size_t block_size = 64;
  static constexpr int steps = 127;

  static std::size_t size(std::size_t width) {
    return divide_up(width, block_size) * sizeof(float) + width;
  }

  static void write(Row row, std::byte* out) {
    for (std::size_t first = 0; first < row.size(); first += block_size) {
      const Row block = row.subspan(first, std::min(block_size, row.size() - first));
      const auto [least, most] = extremes(block);
      const float largest =
          all_finite(block) ? std::max(std::abs(least), std::abs(most)) : not_a_number;
      put(out, largest);
      for (const double value : block) {
        const int root =
            largest > 0 ? nearest_step(std::sqrt(std::abs(value) / largest), steps) : 0;
        put(out, static_cast<std::int8_t>(value < 0 ? -root : root));
      }
    }
  }

  static void read(const std::byte* in, std::span<float> row) {
    double largest = 0;
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (i % block_size == 0) largest = take<float>(in);
      const double root = take<std::int8_t>(in);
      row[i] = static_cast<float>(largest * root * std::abs(root) / (steps * steps));
    }
  }
};

template <class Format>
constexpr RowFormat format_of{Format::size, Format::write, Format::read};

}  // namespace

RowFormat row_format(Encoding encoding) {
  switch (encoding) {
    case Encoding::float16: return format_of<Halves<Float16>>;
    case Encoding::bfloat16: return format_of<Halves<BFloat16>>;
    case Encoding::meanstd16: return format_of<Standardised>;
    case Encoding::uniform8: return format_of<Levels<extremes>>;
    case Encoding::quantile8: return format_of<Levels<quantiles>>;
    case Encoding::blockwise8: return format_of<Blockwise>;
    case Encoding::none: break;
  }
  fail(Fault::internal, "plain tensors have no row format");
}

}  // namespace floret
