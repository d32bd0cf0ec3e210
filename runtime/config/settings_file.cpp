#include "runtime/config/settings_file.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "runtime/base/environment.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/text_file.hpp"

namespace floret {
namespace {

using nlohmann::json;
using Options = std::span<const Option>;
using Settings = std::map<std::string, TypedJson>;

constexpr std::size_t max_file_bytes = 1U << 20U;

const Option& find_option(Options options, std::string_view name) {
  if (const auto found = std::ranges::find(options, name, &Option::name); found != options.end()) {
    return *found;
  }
  std::vector<std::string_view> names;
  for (const Option& option : options) names.push_back(option.name);
  const std::string shown = printable(name, 80);
  refuse("there is no such key; did you mean \"{}\"?", nearest(shown, names));
}

/// `origin` is a flag, or a place in a file.
void apply_value(Options options, std::string_view name, const json& value,
                 const JsonPlace& origin) {
  JsonPlace place = origin;
  try {
    const Option& option = find_option(options, name);
    const bool is_switch =
        option.kind == Option::Kind::toggle || option.kind == Option::Kind::on_off;
    if (is_switch && value.is_boolean()) {
      option.take(value.get<bool>() ? "on" : "off");
    } else if (may_repeat(option.kind) && value.is_array()) {
      for (std::size_t i = 0; i < value.size(); ++i) {
        place = origin.item(i);
        option.take(setting_text(value[i]));
      }
    } else if (!value.is_null()) {
      option.take(setting_text(value));
    }
  } catch (const Error& error) {
    refuse("{}: {}", place, error.what());
  }
}

void add_section(Options options, const std::string& section, const TypedJson& members,
                 Settings& settings) {
  if (members.value.is_null()) return;
  if (!members.value.is_object()) refuse("{} must be an object of settings", members.place);
  for (const auto& [name, value] : members.value.items()) {
    const JsonPlace place = members.place.member(name);
    const auto option = std::ranges::find(options, name, &Option::name);
    if (option != options.end() && option->section != section) {
      refuse(R"({} belongs outside "{}")", place, section);
    }
    if (!settings.emplace(name, TypedJson{value, place}).second) {
      refuse(R"({} stands both inside and outside "{}")", place, section);
    }
  }
}

/// An object's own keys, and those of its sections.
Settings settings_in(Options options, const TypedJson& object) {
  if (!object.value.is_object()) refuse("{} must hold one JSON object", object.place);
  Settings settings;
  Settings sections;
  for (const auto& [name, value] : object.value.items()) {
    const bool is_section =
        !name.empty() && std::ranges::count(options, name, &Option::section) > 0;
    (is_section ? sections : settings).emplace(name, TypedJson{value, object.place.member(name)});
  }
  for (const auto& [name, members] : sections) add_section(options, name, members, settings);
  return settings;
}

void apply_each(Options options, const Settings& settings) {
  for (const auto& [name, setting] : settings)
    apply_value(options, name, setting.value, setting.place);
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
      *value = anchored(setting_text(*value), option.kind == Option::Kind::model, folder);
    } else if (option.kind == Option::Kind::named_models) {
      for (json& entry : *value) {  // A single value is a range of itself.
        const std::string text = setting_text(entry);
        const std::size_t source = text.find('=') + 1;
        entry = text.substr(0, source) + anchored(text.substr(source), true, folder);
      }
    }
  }
}

}  // namespace

std::string setting_text(const json& value) {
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

TypedJson read_settings_file(const std::filesystem::path& file) {
  return TypedJson::parse(read_text_file(file, max_file_bytes), file.string());
}

void apply_settings(Options options, const TypedJson& object) {
  apply_each(options, settings_in(options, object));
}

json check_settings(Options scratch, const TypedJson& object, const std::filesystem::path& folder) {
  const Settings settings = settings_in(scratch, object);
  apply_each(scratch, settings);
  json flat = json::object();
  for (const auto& [name, setting] : settings) {
    if (!setting.value.is_null()) flat[name] = setting.value;
  }
  anchor_paths(scratch, flat, folder);
  return flat;
}

json merge_settings(Options scratch, const std::optional<std::filesystem::path>& file,
                    std::span<const ConfigOverride> flags, Rivals rivals) {
  json settings = file ? check_settings(scratch, read_settings_file(*file),
                                        std::filesystem::absolute(*file).parent_path())
                       : json::object();
  for (const auto& [key, value] : flags) {
    settings.erase(key);
    if (key == rivals.first) settings.erase(rivals.second);
    if (key == rivals.second) settings.erase(rivals.first);
  }
  for (const auto& [key, value] : flags) {
    apply_value(scratch, key, value, JsonPlace(flag_for(key)));
    if (may_repeat(find_option(scratch, key).kind)) {
      settings[key].push_back(value);
    } else {
      settings[key] = value;
    }
  }
  return settings;
}

}  // namespace floret
