#include <algorithm>

#include <fmt/format.h>

#include "apps/completion/scripts.hpp"

namespace floret::completion {
namespace {

constexpr std::string_view opening = R"sh(#compdef floret
# Made by `floret completion zsh`.

_floret_named_folder() {
  compset -P 1 '*=' && _path_files -/ "$@"
}

_floret_maybe_named_folder() {
  compset -P 1 '*='
  _path_files -/ "$@"
}

# The caller has set `subcommands`, and passes its flags. Each subcommand has a function.
_floret_choose() {
  local parent=$funcstack[2] curcontext=$curcontext context state state_descr line
  local -A opt_args
  _arguments -C "$@" '1: :->name' '*:: :->rest' && return
  case $state in
    name) _describe command subcommands ;;
    rest) (($+functions[${parent}_$line[1]])) && ${parent}_$line[1] ;;
  esac
}
)sh";

// From fpath, this file is the first call's body. Otherwise it was sourced.
constexpr std::string_view closing = R"sh(
if [[ $funcstack[1] == _floret && $zsh_eval_context[-1] != file ]]; then
  _floret "$@"
else
  (($+functions[compdef])) || { autoload -Uz compinit && compinit -i -D }
  compdef _floret floret
fi
)sh";

std::string quoted(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? R"('\'')" : std::string(1, c);
  return word + "'";
}

/// For a place in one of _arguments' specifications.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (std::string_view(R"(\[]:)").find(c) != std::string_view::npos) result += '\\';
    result += c;
  }
  return result;
}

std::string action_for(const Value& value) {
  switch (value.kind) {
    case Value::Kind::text: break;
    case Value::Kind::choice: return "(" + value.choices + ")";
    case Value::Kind::file: return "_files";
    case Value::Kind::folder: return "_path_files -/";
    case Value::Kind::named_folder: return "_floret_named_folder";
    case Value::Kind::maybe_named_folder: return "_floret_maybe_named_folder";
  }
  return " ";
}

std::string specify(const Value& value, std::string_view flag) {
  return fmt::format("{}{}:{}:{}", value.repeats ? "*" : "", flag, escaped(value.placeholder),
                     action_for(value));
}

std::string specify(const Flag& flag, std::string_view name) {
  if (!flag.value) return fmt::format("{}[{}]", name, escaped(flag.meaning));
  return specify(*flag.value, fmt::format("{}=[{}]", name, escaped(flag.meaning)));
}

std::string function_for(const Command& command) {
  std::string name = "_" + command.path;
  std::ranges::replace(name, ' ', '_');
  std::string body;
  if (command.subcommands.empty()) {
    body = "  _arguments";
  } else {
    body = "  local -a subcommands=(\n";
    for (const Subcommand& each : command.subcommands) {
      body += fmt::format("    {}\n", quoted(each.name + ":" + each.purpose));
    }
    body += "  )\n  _floret_choose";
  }
  const auto add = [&](const std::string& argument) { body += " \\\n    " + quoted(argument); };
  for (const Flag& flag : command.flags) {
    for (const std::string& each : flag.names) add(specify(flag, each));
  }
  if (command.argument) add(specify(*command.argument, ""));
  return fmt::format("\n{}() {{\n{}\n}}\n", name, body);
}

}  // namespace

std::string zsh_script(const Outline& outline) {
  std::string script(opening);
  for (const Command& command : outline) script += function_for(command);
  return script.append(closing);
}

}  // namespace floret::completion
