#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include <fmt/core.h>

#include "runtime/wire/encoding.hpp"

// What docs/protocol.md promises of the encodings, for any values.
namespace floret::test {

/// Half a step of the layout around one value of a finite row.
inline double half_step(Encoding encoding, double value, double least, double most) {
  const double size = std::abs(value);
  switch (encoding) {
    case Encoding::float16: return std::max({size * 0x1p-11, 0x1p-25, size - 65504});
    case Encoding::bfloat16: return std::max(size * 0x1p-8, 0x1p-134);
    case Encoding::meanstd16: return (most - least) * 0x1p-11;
    case Encoding::uniform8: return (most - least) / (2 * 255);
    case Encoding::quantile8: return (most - least) / (2 * 17);
    case Encoding::blockwise8: return std::max(most, -least) / 127;
    case Encoding::none: break;
  }
  return 0;
}

inline std::optional<std::string> broken_promise(std::span<const float> sent,
                                                 std::span<const float> received,
                                                 Encoding encoding) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  const bool was_finite = std::ranges::all_of(sent, is_finite);
  if (was_finite != std::ranges::all_of(received, is_finite))
    return "finite rows, and only they, stay so";
  if (!was_finite) return std::nullopt;
  const auto [least, most] = std::ranges::minmax(sent);
  // The statistics and the result are rounded to float32, which is coarse among the subnormals.
  const double rounding =
      std::max(most, -least) * 0x1p-23 + static_cast<double>(sent.size()) * 0x1p-149;
  for (std::size_t i = 0; i < sent.size(); ++i) {
    const double error = std::abs(double{sent[i]} - received[i]);
    if (error > half_step(encoding, sent[i], least, most) + rounding) {
      return fmt::format("{} arrives within half a step, not as {}", sent[i], received[i]);
    }
  }
  return std::nullopt;
}

/// The first one that is broken for a float32 tensor [rows, width].
inline std::optional<std::string> broken_promise(const Tensor& rows, Encoding encoding) {
  const std::string bytes = encode_tensor(rows, encoding);
  const Tensor received = decode_tensor({DType::f32, rows.shape(), encoding}, bytes);
  std::string row_by_row;
  for (std::int64_t i = 0; i < rows.size(0); ++i) {
    const Tensor row = rows.slice(i, i + 1);
    row_by_row += encode_tensor(row, encoding);
    if (auto broken = broken_promise(row.floats(), received.slice(i, i + 1).floats(), encoding)) {
      return broken;
    }
  }
  if (row_by_row != bytes) return "each row is encoded by itself";
  return std::nullopt;
}

}  // namespace floret::test
