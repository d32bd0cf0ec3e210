#pragma once

#include <compare>
#include <string>
#include <string_view>

namespace floret {

/// Where weights lie, and ops run.
struct DeviceName {
  enum class Kind { cpu, cuda };

  Kind kind = Kind::cpu;
  int index = 0;  ///< Of a GPU.

  bool is_cpu() const { return kind == Kind::cpu; }
  auto operator<=>(const DeviceName&) const = default;

  /// "cpu", "cuda" or "cuda:N".
  static DeviceName parse(std::string_view text);
};

/// "cpu" or "cuda:N".
std::string to_string(DeviceName device);

}  // namespace floret
