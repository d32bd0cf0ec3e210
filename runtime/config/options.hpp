#pragma once

#include <functional>
#include <string>
#include <string_view>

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

int parse_within(std::string_view text, int least, int most);
double parse_number(std::string_view text);
/// "on" or "off", or "true" or "false", in any case.
bool parse_switch(std::string_view text);

}  // namespace floret
