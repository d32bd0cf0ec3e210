#include "runtime/base/units.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>

#include "runtime/base/error.hpp"
#include "runtime/base/numbers.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

struct Unit {
  std::string_view name;
  double worth;
};

constexpr auto size_units = std::to_array<Unit>({{"", 1},
                                                 {"b", 1},
                                                 {"kb", 1e3},
                                                 {"mb", 1e6},
                                                 {"gb", 1e9},
                                                 {"tb", 1e12},
                                                 {"kib", 0x1p10},
                                                 {"mib", 0x1p20},
                                                 {"gib", 0x1p30},
                                                 {"tib", 0x1p40}});
constexpr auto time_units = std::to_array<Unit>(
    {{"", 1e9}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"m", 60e9}, {"min", 60e9}, {"h", 3600e9}});

std::optional<std::int64_t> parse_quantity(std::string_view text, std::span<const Unit> units) {
  double number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{}) return std::nullopt;
  std::string name = lower_case({rest, text.end()});
  name.erase(0, name.find_first_not_of(' '));
  const auto unit = std::ranges::find(units, name, &Unit::name);
  if (unit == units.end()) return std::nullopt;
  // Well inside 64 bits, so that adding a duration to a time cannot overflow.
  const double quantity = number * unit->worth;
  if (std::isnan(quantity) || quantity < 0 || quantity > 0x1p60) return std::nullopt;
  return std::llround(quantity);
}

}  // namespace

std::int64_t parse_integer(std::string_view text) {
  const auto number = as_number<std::int64_t>(text);
  if (!number) refuse("'{}' is not a whole number", text);
  return *number;
}

std::uint64_t parse_size(std::string_view text) {
  const auto bytes = parse_quantity(text, size_units);
  if (!bytes) refuse("'{}' is not a size such as 500MB or 6GiB", text);
  return static_cast<std::uint64_t>(*bytes);
}

Duration parse_duration(std::string_view text) {
  const auto nanoseconds = parse_quantity(text, time_units);
  if (!nanoseconds) refuse("'{}' is not a duration such as 250ms, 30s or 5m", text);
  return std::chrono::nanoseconds(*nanoseconds);
}

std::string format_size(std::uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 0x1p30) return fmt::format("{:.1f} GiB", size / 0x1p30);
  if (size >= 0x1p20) return fmt::format("{:.1f} MiB", size / 0x1p20);
  if (size >= 0x1p10) return fmt::format("{:.1f} KiB", size / 0x1p10);
  return fmt::format("{} B", bytes);
}

std::string format_duration(Duration duration) {
  const double seconds = to_seconds(duration);
  return seconds < 1 ? fmt::format("{:g} ms", seconds * 1e3) : fmt::format("{:g} s", seconds);
}

}  // namespace floret
