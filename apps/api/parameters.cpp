#include "apps/api/parameters.hpp"

#include <cmath>

#include "runtime/base/text.hpp"

namespace floret::api {

Parameters::Parameters(Json object, std::string path)
    : members_(std::move(object)), path_(std::move(path)) {
  if (members_.is_object()) return;
  if (path_.empty()) throw ApiError(400, "the body must be a JSON object");
  reject(path_, "must be an object");
}

std::string Parameters::name_of(const std::string& key) const {
  return (path_.empty() ? "" : path_ + ".") + printable(key, 80);
}

Json Parameters::take(const std::string& key) {
  const auto found = members_.find(key);
  return found == members_.end() ? Json() : std::exchange(*found, nullptr);
}

std::optional<bool> Parameters::flag(const std::string& key) {
  const Json value = take(key);
  if (value.is_null()) return std::nullopt;
  if (!value.is_boolean()) reject(name_of(key), "must be true or false");
  return value.get<bool>();
}

std::optional<std::string> Parameters::text(const std::string& key) {
  const Json value = take(key);
  if (value.is_null()) return std::nullopt;
  if (!value.is_string()) reject(name_of(key), "must be a string");
  return value.get<std::string>();
}

std::string Parameters::required_text(const std::string& key) {
  if (auto value = text(key)) return *value;
  reject(name_of(key), "is required");
}

std::optional<double> Parameters::number(const std::string& key, double least, double most) {
  const Json value = take(key);
  if (value.is_null()) return std::nullopt;
  if (!value.is_number() || value.get<double>() < least || value.get<double>() > most) {
    reject(name_of(key), "must be a number from {} to {}", least, most);
  }
  return value.get<double>();
}

std::optional<std::int64_t> Parameters::integer(const std::string& key, std::int64_t least,
                                                std::int64_t most) {
  const Json value = take(key);
  if (value.is_null()) return std::nullopt;
  // Some languages write 5 as 5.0.
  const double real = value.is_number() ? value.get<double>() : 0.5;
  const bool is_whole =
      value.is_number_integer() || (real == std::floor(real) && std::abs(real) < 0x1p53);
  if (!is_whole || value.get<std::int64_t>() < least || value.get<std::int64_t>() > most) {
    reject(name_of(key), "must be an integer from {} to {}", least, most);
  }
  return value.get<std::int64_t>();
}

Json Parameters::list(const std::string& key) {
  Json value = take(key);
  if (value.is_null()) return Json::array();
  if (!value.is_array()) reject(name_of(key), "must be a list");
  return value;
}

Parameters Parameters::object(const std::string& key) {
  Json value = take(key);
  return {value.is_null() ? Json::object() : std::move(value), name_of(key)};
}

void Parameters::ignore(std::initializer_list<const char*> keys) {
  for (const char* key : keys) take(key);
}

void Parameters::allow_only(const std::string& key, const Json& neutral) {
  const Json value = take(key);
  if (value.is_null() || value == neutral) return;
  reject(name_of(key), "is supported only as {}", neutral.dump());
}

void Parameters::finish() const {
  for (const auto& [key, value] : members_.items()) {
    if (value.is_null()) continue;
    throw ApiError(400, fmt::format("'{}' is not supported; leave it out", name_of(key)),
                   name_of(key), "unsupported_parameter");
  }
}

}  // namespace floret::api
