#include <fmt/format.h>

#include "apps/completion/scripts.hpp"

namespace floret::completion {
namespace {

// Readline completes the paths itself, since only it knows how the word was quoted.
constexpr std::string_view engine = R"sh(
# Sets `words` to those up to the cursor. Bash also splits them at = and :, which this undoes.
_floret_read_line() {
  local rest=${COMP_LINE:0:COMP_POINT} piece last=-1
  for piece in "${COMP_WORDS[@]:0:COMP_CWORD+1}"; do
    if [[ $last == -1 || $rest == [[:space:]]* ]]; then words[++last]=; fi
    rest=${rest#"${rest%%[![:space:]]*}"}
    words[last]+=${rest:0:${#piece}}
    rest=${rest:${#piece}}
  done
}

_floret_offer() { # VALUE TYPED
  local choice
  case $1 in
    '' | :text) ;;
    :file) compopt -o default ;;
    :folder) compopt -o dirnames ;;
    :named-folder) if [[ $2 == *=* ]]; then compopt -o dirnames; fi ;;
    *)
      for choice in $1; do
        if [[ $choice == "${2#[\"\']}"* ]]; then COMPREPLY+=("$choice"); fi
      done
      ;;
  esac
}

_floret() {
  local IFS=$' \t\n' command=floret words=() word subcommands flags argument repeats value=
  COMPREPLY=()
  _floret_read_line
  _floret_describe "$command"
  for word in "${words[@]:1:${#words[@]}-2}"; do
    if [[ $value ]]; then
      value=
    elif [[ $word == -* ]]; then
      _floret_value_of "$command $word"
    elif [[ $word == *[\<\>] ]]; then
      value=:file
    elif [[ $subcommands ]]; then
      command+=" $word"
      _floret_describe "$command"
    elif [[ ! $repeats ]]; then
      argument=
    fi
  done

  word=${words[-1]}
  if [[ $value ]]; then
    _floret_offer "$value" "$word"
  elif [[ $word == [\<\>]* ]]; then
    _floret_offer :file "$word"
  elif [[ $word == --*=* ]]; then
    _floret_value_of "$command ${word%%=*}"
    _floret_offer "$value" "${word#*=}"
  elif [[ $word == -* ]]; then
    _floret_offer "$flags" "$word"
  else
    _floret_offer "${subcommands:-${argument:-$flags}}" "$word"
  fi
}

complete -F _floret floret
)sh";

std::string offer_for(const Value& value) {
  switch (value.kind) {
    case Value::Kind::text: break;
    case Value::Kind::choice: return value.choices;
    case Value::Kind::file: return ":file";
    case Value::Kind::folder:
    case Value::Kind::maybe_named_folder: return ":folder";
    case Value::Kind::named_folder: return ":named-folder";
  }
  return ":text";
}

std::string describe(const Command& command) {
  std::vector<std::string> subcommands;
  std::vector<std::string> flags;
  subcommands.reserve(command.subcommands.size());
  for (const Subcommand& each : command.subcommands) subcommands.push_back(each.name);
  for (const Flag& each : command.flags) {
    flags.insert(flags.end(), each.names.begin(), each.names.end());
  }
  const std::optional<Value>& argument = command.argument;
  return fmt::format("    '{}') subcommands='{}' argument='{}' repeats='{}' flags='{}' ;;\n",
                     command.path, fmt::join(subcommands, " "),
                     argument ? offer_for(*argument) : "",
                     argument && argument->repeats ? "yes" : "", fmt::join(flags, " "));
}

std::string list_values(const Command& command) {
  std::string cases;
  for (const Flag& flag : command.flags) {
    if (!flag.value) continue;
    const std::string offer = offer_for(*flag.value);
    for (const std::string& name : flag.names) {
      cases += fmt::format("    '{} {}') value='{}' ;;\n", command.path, name, offer);
    }
  }
  return cases;
}

}  // namespace

std::string bash_script(const Outline& outline) {
  std::string commands;
  std::string values;
  for (const Command& command : outline) {
    commands += describe(command);
    values += list_values(command);
  }
  return fmt::format(R"sh(# shellcheck shell=bash
# Made by `floret completion bash`.

_floret_describe() {{ # COMMAND
  case $1 in
{}    *) subcommands='' argument='' repeats='' flags='' ;;
  esac
}}

_floret_value_of() {{ # 'COMMAND FLAG'
  case $1 in
{}  esac
}}
{})sh",
                     commands, values, engine);
}

}  // namespace floret::completion
