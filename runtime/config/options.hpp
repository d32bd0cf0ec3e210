#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <nlohmann/json_fwd.hpp>

// Settings that are both a command's flags and the keys of its JSON config file.
namespace floret {

struct Option {
  enum class Kind {
    value,
    on_off,        ///< A file may also give true or false.
    list,          ///< The flag may repeat, and the file may give an array.
    toggle,        ///< A flag without a value, which gives "on".
    path,          ///< In a file, relative to that file.
    model,         ///< Such a path, or a Hub id.
    named_models,  ///< A list of those, each after a name and "=".
  };

  std::string_view name;
  std::string_view placeholder;
  std::string_view meaning;
  /// Parses a value and stores it.
  std::function<void(const std::string&)> take;
  Kind kind = Kind::value;
  std::string_view section;  ///< An object of the file in which the key may also stand.
};

inline bool may_repeat(Option::Kind kind) {
  return kind == Option::Kind::list || kind == Option::Kind::named_models;
}

/// A value from the command line.
struct ConfigOverride {
  std::string_view key;
  std::string value;
};

/// "--num-blocks" for num_blocks.
std::string flag_for(std::string_view key);

/// Two keys that say one thing in different ways. Either as a flag replaces both in the file.
using Rivals = std::pair<std::string_view, std::string_view>;

/// The file, with its paths made absolute, and the flags over it. Every value is tried on
/// `scratch`, so that an error names the file or the flag.
nlohmann::json merge_settings(std::span<const Option> scratch,
                              const std::optional<std::filesystem::path>& file,
                              std::span<const ConfigOverride> flags, Rivals rivals);

/// One object of a file in `folder`, tried on `scratch`: flat, without nulls, and with its paths
/// made absolute.
nlohmann::json check_settings(std::span<const Option> scratch, const nlohmann::json& object,
                              std::string_view source, const std::filesystem::path& folder);

/// Refuses a wrong value, and an unknown key with the nearest one.
void apply_settings(std::span<const Option> options, const nlohmann::json& settings,
                    std::string_view source);

int parse_within(std::string_view text, int least, int most);
double parse_number(std::string_view text);
/// "on" or "off", which a file may also write as true or false.
bool parse_switch(std::string_view text);

}  // namespace floret
