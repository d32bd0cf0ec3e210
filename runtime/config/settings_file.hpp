#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <utility>

#include "runtime/base/typed_json.hpp"
#include "runtime/config/options.hpp"

// Options in JSON files, whose mistakes are named by their place.
namespace floret {

/// Every value is read as a flag's text would be, so 4, 4.0 and "4" are the same.
std::string setting_text(const nlohmann::json& value);

/// A config file or a cluster file.
TypedJson read_settings_file(const std::filesystem::path& file);

/// Refuses a wrong value, and an unknown key with the nearest one.
void apply_settings(std::span<const Option> options, const TypedJson& object);

/// One object of a file in `folder`, tried on `scratch`: flat, without nulls, and with its paths
/// made absolute.
nlohmann::json check_settings(std::span<const Option> scratch, const TypedJson& object,
                              const std::filesystem::path& folder);

/// Two keys that say one thing in different ways. Either as a flag replaces both in the file.
using Rivals = std::pair<std::string_view, std::string_view>;

/// The file, with its paths made absolute, and the flags over it. Every value is tried on
/// `scratch`, so that an error names the file or the flag.
nlohmann::json merge_settings(std::span<const Option> scratch,
                              const std::optional<std::filesystem::path>& file,
                              std::span<const ConfigOverride> flags, Rivals rivals);

}  // namespace floret
