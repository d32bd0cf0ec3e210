#include "runtime/model/config.hpp"

#include <algorithm>
#include <limits>

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"

namespace floret {
namespace {

using nlohmann::json;

bool is_count(const json& value) {
  return value.is_number_integer() && value.get<double>() >= 0 &&
         value.get<double>() <= Config::size_limit;
}

template <class Check>
auto is_list_of(Check check) {
  return [check](const json& list) {
    return list.is_array() && std::all_of(list.begin(), list.end(), check);
  };
}

}  // namespace

Config::Config(const json& object, std::string file, std::string path)
    : object_(&object), file_(std::move(file)), path_(std::move(path)) {}

const json* Config::find(const std::string& key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

bool Config::is_null(const std::string& key) const { return object_->contains(key) && !has(key); }

void Config::reject(const std::string& key, std::string_view expected) const {
  const json* const value = find(key);
  refuse("{}: \"{}{}\" is {:.100}, but {}", file_, path_, key,
         value ? value->dump(-1, ' ', true) : "missing", expected);
}

template <class Value, class Check>
Value Config::read(const std::string& key, std::optional<Value> fallback, Check check,
                   std::string_view expected) const {
  const json* const value = find(key);
  if (!value && fallback) return *std::move(fallback);
  if (!value || !check(*value)) reject(key, fmt::format("must be {}", expected));
  return value->get<Value>();
}

std::string Config::spelling(const std::vector<std::string>& keys) const {
  return *std::find_if(keys.begin(), keys.end() - 1, [&](const auto& key) { return has(key); });
}

int Config::size(const std::string& key, std::optional<int> fallback, int limit) const {
  const auto check = [&](const json& value) {
    return value.is_number_integer() && value.get<double>() >= 1 && value.get<double>() <= limit;
  };
  return read(key, fallback, check, fmt::format("a whole number from 1 to {}", limit));
}

int Config::count(const std::string& key, int fallback) const {
  return read<int>(key, fallback, is_count, fmt::format("a whole number from 0 to {}", size_limit));
}

int Config::divisor(const std::string& key, int whole, std::optional<int> fallback) const {
  const int value = size(key, fallback, head_limit);
  if (whole % value != 0) reject(key, fmt::format("must divide {}", whole));
  return value;
}

double Config::number(const std::string& key, std::optional<double> fallback) const {
  const auto check = [](const json& value) {
    return value.is_number() && value.get<double>() >= std::numeric_limits<float>::min() &&
           value.get<double>() <= std::numeric_limits<float>::max();
  };
  return read(key, fallback, check, "a positive number");
}

bool Config::has_nonzero(const std::string& key) const { return has(key) && *find(key) != 0; }

bool Config::flag(const std::string& key, bool fallback) const {
  return read<bool>(key, fallback, std::mem_fn(&json::is_boolean), "true or false");
}

std::string Config::text(const std::string& key, std::optional<std::string> fallback) const {
  return read(key, std::move(fallback), std::mem_fn(&json::is_string), "a string");
}

std::vector<int> Config::counts(const std::string& key) const {
  using List = std::vector<int>;
  return read<List>(key, List{}, is_list_of(is_count), "a list of whole numbers from 0");
}

std::vector<std::string> Config::texts(const std::string& key) const {
  using List = std::vector<std::string>;
  return read<List>(key, List{}, is_list_of(std::mem_fn(&json::is_string)), "a list of strings");
}

Config Config::section(const std::string& key) const {
  static const json nothing = json::object();
  const json* const value = find(key);
  if (value && !value->is_object()) reject(key, "must be an object");
  return {value ? *value : nothing, file_, path_ + key + "."};
}

bool Config::empty() const { return object_->empty(); }

}  // namespace floret
