#include "runtime/config/options.hpp"

#include <algorithm>
#include <charconv>
#include <vector>

#include <nlohmann/json.hpp>

#include "runtime/base/environment.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/units.hpp"

namespace floret {
namespace {

using nlohmann::json;
using Options = std::span<const Option>;

constexpr std::size_t max_config_bytes = 1U << 20U;

const Option& find_option(Options options, std::string_view name) {
  if (const auto found = std::ranges::find(options, name, &Option::name); found != options.end()) {
    return *found;
  }
  std::vector<std::string_view> names;
  for (const Option& option : options) names.push_back(option.name);
  const std::string shown = printable(name, 80);
  refuse("there is no such key; did you mean \"{}\"?", nearest(shown, names));
}

// Every value is read as a flag's text would be, so 4, 4.0 and "4" are the same.
std::string text_of(const json& value) {
  if (value.is_string()) {
    const std::string_view text = trim(value.get_ref<const std::string&>());
    // Most often a shell variable that was never set.
    if (text.empty()) refuse("the value is empty; give one, or leave the setting out");
    return std::string(text);
  }
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  if (value.is_number()) return value.dump();
  refuse("expected text or a number, not {}", printable(value.dump(), 80));
}

void apply_value(Options options, std::string_view name, const json& value,
                 const std::string& origin) try {
  const Option& option = find_option(options, name);
  if (value.is_null()) return;
  const bool is_switch = option.kind == Option::Kind::toggle || option.kind == Option::Kind::on_off;
  if (is_switch && value.is_boolean()) {
    option.take(value.get<bool>() ? "on" : "off");
  } else if (may_repeat(option.kind) && value.is_array()) {
    for (const json& item : value) option.take(text_of(item));
  } else {
    option.take(text_of(value));
  }
} catch (const Error& error) {
  refuse("{}: {}", origin, error.what());
}

/// With every section's keys moved to the top.
json flattened(Options options, const json& settings, std::string_view source) {
  if (!settings.is_object()) refuse("{} must hold one JSON object", source);
  json flat = settings;
  for (const auto& [section, members] : settings.items()) {
    if (section.empty() || std::ranges::count(options, section, &Option::section) == 0) continue;
    flat.erase(section);
    if (members.is_null()) continue;
    if (!members.is_object()) refuse("{}: \"{}\" must be an object of settings", source, section);
    for (const auto& [name, value] : members.items()) {
      const auto option = std::ranges::find(options, name, &Option::name);
      if (option != options.end() && option->section != section) {
        refuse(R"({}: "{}" belongs outside "{}")", source, name, section);
      }
      if (!flat.emplace(name, value).second) {
        refuse(R"({}: "{}" stands both inside and outside "{}")", source, printable(name, 80),
               section);
      }
    }
  }
  return flat;
}

std::string anchored(const std::string& text, bool may_be_hub_id,
                     const std::filesystem::path& folder) {
  if (const auto home = text.starts_with("~/") ? environment("HOME") : std::nullopt)
    return *home + text.substr(1);
  const std::filesystem::path path = (folder / text).lexically_normal();
  std::error_code counts_as_absent;
  const bool is_hub_id =
      may_be_hub_id && !text.starts_with('.') && !std::filesystem::exists(path, counts_as_absent);
  return is_hub_id ? text : path.string();
}

void anchor_paths(Options options, json& settings, const std::filesystem::path& folder) {
  for (const Option& option : options) {
    const auto value = settings.find(option.name);
    if (value == settings.end()) continue;
    if (option.kind == Option::Kind::path || option.kind == Option::Kind::model) {
      *value = anchored(text_of(*value), option.kind == Option::Kind::model, folder);
    } else if (option.kind == Option::Kind::named_models) {
      for (json& entry : *value) {  // A single value is a range of itself.
        const std::string text = text_of(entry);
        const std::size_t source = text.find('=') + 1;
        entry = text.substr(0, source) + anchored(text.substr(source), true, folder);
      }
    }
  }
}

json read_config_file(Options scratch, const std::filesystem::path& file) {
  return check_settings(scratch, parse_typed_json(read_file(file, max_config_bytes), file.string()),
                        file.string(), std::filesystem::absolute(file).parent_path());
}

}  // namespace

json check_settings(Options scratch, const json& object, std::string_view source,
                    const std::filesystem::path& folder) {
  json settings = flattened(scratch, object, source);
  apply_settings(scratch, settings, source);
  std::erase_if(settings.get_ref<json::object_t&>(),
                [](const auto& setting) { return setting.second.is_null(); });
  anchor_paths(scratch, settings, folder);
  return settings;
}

std::string flag_for(std::string_view key) {
  std::string flag = fmt::format("--{}", key);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

json merge_settings(Options scratch, const std::optional<std::filesystem::path>& file,
                    std::span<const ConfigOverride> flags, Rivals rivals) {
  json settings = file ? read_config_file(scratch, *file) : json::object();
  for (const auto& [key, value] : flags) {
    settings.erase(key);
    if (key == rivals.first) settings.erase(rivals.second);
    if (key == rivals.second) settings.erase(rivals.first);
  }
  for (const auto& [key, value] : flags) {
    apply_value(scratch, key, value, flag_for(key));
    if (may_repeat(find_option(scratch, key).kind)) {
      settings[key].push_back(value);
    } else {
      settings[key] = value;
    }
  }
  return settings;
}

void apply_settings(Options options, const json& settings, std::string_view source) {
  const json flat = flattened(options, settings, source);
  for (const auto& [name, value] : flat.items()) {
    apply_value(options, name, value, fmt::format("{}: \"{}\"", source, printable(name, 80)));
  }
}

int parse_within(std::string_view text, int least, int most) {
  const std::int64_t number = parse_integer(text);
  if (number < least || number > most) refuse("{} is not between {} and {}", number, least, most);
  return static_cast<int>(number);
}

double parse_number(std::string_view text) {
  double number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || rest != text.end()) refuse("'{}' is not a number", text);
  return number;
}

bool parse_switch(std::string_view text) {
  if (text != "on" && text != "off") refuse("'{}' is neither on nor off", text);
  return text == "on";
}

}  // namespace floret
