#include "runtime/model/device_name.hpp"

#include <charconv>
#include <cstdint>

#include "runtime/base/error.hpp"

namespace floret {

DeviceName DeviceName::parse(std::string_view text) {
  if (text == "cpu") return {};
  if (text == "cuda") return {Kind::cuda};
  if (constexpr std::string_view prefix = "cuda:"; text.starts_with(prefix)) {
    std::int8_t index = 0;  // As wide as LibTorch's.
    const auto [end, error] = std::from_chars(text.begin() + prefix.size(), text.end(), index);
    if (error == std::errc{} && end == text.end() && index >= 0) return {Kind::cuda, index};
  }
  refuse("'{}' is no device; write cpu, cuda or cuda:N", text);
}

std::string to_string(DeviceName device) {
  return device.is_cpu() ? "cpu" : fmt::format("cuda:{}", device.index);
}

}  // namespace floret
