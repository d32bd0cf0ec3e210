#include "tests/fuzz/mutator.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace floret::fuzz {
namespace {

using nlohmann::json;

constexpr const char* odd_values = R"([null, true, false, "", [], {}, 0, 1, -1, 0.5, 1e30, 1e-30,
  255, 4096, 65536, 4194303, 2147483647, 2147483648, 4294967296, 4611686018427387904,
  9223372036854775807, -9223372036854775808, 18446744073709551615])";

json& any_value(json& whole, std::minstd_rand& random) {
  std::vector<json*> values{&whole};
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!values[i]->is_structured()) continue;
    for (json& inner : *values[i]) values.push_back(&inner);
  }
  return *values[random() % values.size()];
}

json any_part(const Inputs& inputs, std::minstd_rand& random) {
  const Inputs parts = parts_of(inputs[random() % inputs.size()]);
  const json part = json::parse(parts[random() % parts.size()], nullptr, false);
  return part.is_discarded() ? json() : part;
}

void change_members(json& value, const json& lent, std::minstd_rand& random) {
  const auto member = std::next(value.begin(), static_cast<int>(random() % value.size()));
  if (random() % 3 == 0) {
    value.erase(member);
  } else if (value.is_array()) {
    const json copy = random() % 2 == 0 ? *member : lent;
    value.insert(member, 1U << (random() % 5), copy);
  } else if (lent.is_object()) {
    value.update(lent);
  }
}

}  // namespace

std::optional<std::string> change_json(std::string_view input, const Inputs& seeds,
                                       std::string (*change_text)(std::string),
                                       std::minstd_rand& random) {
  static const json odd = json::parse(odd_values);
  Inputs parts = parts_of(input);
  std::string& part = parts[random() % parts.size()];
  json whole = json::parse(part, nullptr, false);
  if (!whole.is_structured()) return std::nullopt;
  json lender = any_part(seeds, random);
  json& value = any_value(whole, random);
  if (random() % 3 == 0) {
    value = any_value(lender, random);
  } else if (value.is_string() && random() % 4 != 0) {
    value = change_text(value);
  } else if (value.is_structured() && !value.empty()) {
    change_members(value, any_value(lender, random), random);
  } else {
    value = odd[random() % odd.size()];
  }
  const int indent = random() % 2 == 0 ? -1 : 0;  // Errors name a line only if there are several.
  part = whole.dump(indent, ' ', false, json::error_handler_t::replace);
  return fmt::format("{}", fmt::join(parts, next_part));
}

}  // namespace floret::fuzz
