#pragma once

#include <optional>
#include <string>
#include <vector>

namespace CLI {
class App;
}

// What a shell must know of the command line to complete it.
namespace floret::completion {

/// What may stand after a flag, or as a positional argument.
struct Value {
  enum class Kind {
    text,  ///< Nothing can be suggested.
    choice,
    file,
    folder,
    named_folder,  ///< NAME=DIR
    maybe_named_folder,
  };

  std::string placeholder;
  Kind kind = Kind::text;
  std::string choices;  ///< With spaces between them.
  bool repeats = false;
};

struct Flag {
  std::vector<std::string> names;  ///< With their dashes.
  std::string meaning;
  std::optional<Value> value;
};

struct Subcommand {
  std::string name;
  std::string purpose;
};

struct Command {
  std::string path;  ///< Such as "floret cluster up".
  std::vector<Subcommand> subcommands;
  std::vector<Flag> flags;
  std::optional<Value> argument;  ///< No command has two kinds.
};

/// The program, and every command under it.
using Outline = std::vector<Command>;

Outline outline_of(const CLI::App& program);

}  // namespace floret::completion
