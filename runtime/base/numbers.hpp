#pragma once

#include <charconv>
#include <optional>
#include <string_view>

// Decimal numbers in text, whatever the locale. One that the type cannot hold is no number.
namespace floret {

/// The number that is all of the text.
template <class Number>
std::optional<Number> as_number(std::string_view text) {
  Number number{};
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && rest == text.end() ? std::optional(number) : std::nullopt;
}

/// The number that the text starts with.
template <class Number>
std::optional<Number> leading_number(std::string_view text) {
  Number number{};
  const std::errc error = std::from_chars(text.begin(), text.end(), number).ec;
  return error == std::errc{} ? std::optional(number) : std::nullopt;
}

}  // namespace floret
