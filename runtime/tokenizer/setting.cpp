#include "runtime/tokenizer/setting.hpp"

#include <utility>

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/tokenizer/utf8.hpp"

namespace floret {
namespace {

constexpr std::size_t max_steps = 256;

std::string excerpt(const nlohmann::json& value) {
  constexpr std::size_t limit = 60;
  const std::string text = value.dump();
  return text.size() <= limit ? text : utf8::repaired(text.substr(0, limit)) + "...";
}

}  // namespace

Setting::Setting(const nlohmann::json& document, std::string_view source)
    : value_(&document), source_(source) {}

Setting::operator bool() const { return !value_->is_null(); }

Setting Setting::operator[](std::string_view key) const {
  static const nlohmann::json absent;
  if (!value_->is_object()) expected("an object");
  const auto found = value_->find(key);
  return child(found == value_->end() ? absent : *found,
               fmt::format("{}{}{:.60}", path_, path_.empty() ? "" : ".", key));
}

Setting Setting::item(std::size_t index) const {
  if (!value_->is_array() || index >= value_->size()) {
    expected(fmt::format("a list of at least {}", index + 1));
  }
  return child((*value_)[index], fmt::format("{}[{}]", path_, index));
}

std::vector<Setting> Setting::items() const {
  if (!value_->is_array()) expected("a list");
  std::vector<Setting> all;
  all.reserve(value_->size());
  for (std::size_t i = 0; i < value_->size(); ++i) all.push_back(item(i));
  return all;
}

std::string Setting::text() const {
  if (!value_->is_string()) expected("a string");
  return value_->get<std::string>();
}

std::string Setting::text_or_empty() const { return *this ? text() : ""; }

std::string Setting::character() const {
  std::string value = text();
  if (value.empty() || utf8::first_character(value) != value) expected("one character");
  return value;
}

bool Setting::flag(bool if_absent) const {
  if (!*this) return if_absent;
  if (!value_->is_boolean()) expected("true or false");
  return value_->get<bool>();
}

int Setting::number() const {
  if (!value_->is_number_unsigned() || value_->get<std::uint64_t>() > max_number) {
    expected(fmt::format("a whole number from 0 to {}", max_number));
  }
  return value_->get<int>();
}

std::vector<Setting> Setting::steps(std::string_view key) const {
  std::vector<Setting> found;
  std::vector<Setting> pending;
  if (*this) pending.push_back(*this);
  while (!pending.empty()) {
    Setting step = std::move(pending.back());
    pending.pop_back();
    if (step.type() == "Sequence") {
      const std::vector<Setting> inner = step[key].items();
      pending.insert(pending.end(), inner.rbegin(), inner.rend());
    } else {
      found.push_back(std::move(step));
    }
  }
  if (found.size() > max_steps) reject(fmt::format("has more than {} steps", max_steps));
  return found;
}

std::string Setting::type() const { return (*this)["type"].text(); }

void Setting::reject(std::string_view problem) const {
  refuse("{}: {} {}", source_, path_.empty() ? "the top level" : path_, problem);
}

void Setting::reject_choice(std::string_view supported) const {
  reject(fmt::format("is {}, and Floret supports only {}", excerpt(*value_), supported));
}

Setting Setting::child(const nlohmann::json& value, std::string path) const {
  Setting setting(value, source_);
  setting.path_ = std::move(path);
  return setting;
}

void Setting::expected(std::string_view kind) const {
  reject(fmt::format("should be {}, but is {}", kind, *this ? excerpt(*value_) : "missing"));
}

}  // namespace floret
