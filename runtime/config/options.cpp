#include "runtime/config/options.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"
#include "runtime/base/numbers.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/units.hpp"

namespace floret {

std::string flag_for(std::string_view key) {
  std::string flag = fmt::format("--{}", key);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

int parse_within(std::string_view text, int least, int most) {
  const std::int64_t number = parse_integer(text);
  if (number < least || number > most) refuse("{} is not between {} and {}", number, least, most);
  return static_cast<int>(number);
}

double parse_number(std::string_view text) {
  const auto number = as_number<double>(text);
  if (!number) refuse("'{}' is not a number", text);
  return *number;
}

bool parse_switch(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "on" || word == "true") return true;
  if (word == "off" || word == "false") return false;
  refuse("'{}' is neither on nor off", text);
}

}  // namespace floret
