#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "runtime/base/tensor.hpp"

namespace floret {

/// How matrices are kept in memory.
enum class WeightType { f32, bf16, f16, int8, int4 };

inline constexpr std::array weight_types{WeightType::f32, WeightType::bf16, WeightType::f16,
                                         WeightType::int8, WeightType::int4};

std::string_view name_of(WeightType type);

/// The type that keeps such elements as they are.
WeightType weight_type_of(DType dtype);
/// Nothing for a quantized type, whose weights come in groups.
std::optional<DType> element_of(WeightType type);

inline bool is_quantized(WeightType type) { return !element_of(type); }

}  // namespace floret
