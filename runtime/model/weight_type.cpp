#include "runtime/model/weight_type.hpp"

namespace floret {

std::string_view name_of(WeightType type) {
  if (const auto element = element_of(type)) return name_of(*element);
  return type == WeightType::int8 ? "int8" : "int4";
}

WeightType weight_type_of(DType dtype) {
  if (dtype == DType::f32) return WeightType::f32;
  return dtype == DType::bf16 ? WeightType::bf16 : WeightType::f16;
}

std::optional<DType> element_of(WeightType type) {
  switch (type) {
    case WeightType::f32: return DType::f32;
    case WeightType::bf16: return DType::bf16;
    case WeightType::f16: return DType::f16;
    case WeightType::int8:
    case WeightType::int4: break;
  }
  return std::nullopt;
}

}  // namespace floret
