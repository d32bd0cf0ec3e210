#include "runtime/model/device_name.hpp"

#include <cstdint>

#include "runtime/base/error.hpp"
#include "runtime/base/numbers.hpp"

namespace floret {

DeviceName DeviceName::parse(std::string_view text) {
  if (text == "cpu") return {};
  if (text == "cuda") return {Kind::cuda};
  if (constexpr std::string_view prefix = "cuda:"; text.starts_with(prefix)) {
    // As wide as LibTorch's.
    const auto index = as_number<std::int8_t>(text.substr(prefix.size()));
    if (index && *index >= 0) return {Kind::cuda, *index};
  }
  refuse("'{}' is no device; write cpu, cuda or cuda:N", text);
}

std::string to_string(DeviceName device) {
  return device.is_cpu() ? "cpu" : fmt::format("cuda:{}", device.index);
}

}  // namespace floret
