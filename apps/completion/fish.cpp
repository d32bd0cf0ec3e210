#include <set>

#include <fmt/format.h>

#include "apps/completion/scripts.hpp"

namespace floret::completion {
namespace {

constexpr std::string_view engine = R"sh(
# The words before the cursor that are neither flags nor their values, on one line.
function __floret_place
    set -l place floret
    set -l is_value false
    set -l words (commandline -opc)
    set -e words[1]
    for word in $words
        if $is_value
            set is_value false
        else if string match -q -- '-*' $word
            string match -q -- '*=*' $word; or contains -- $word $__floret_switches
            or set is_value true
        else
            set -a place (string escape -- $word)
        end
    end
    echo $place
end

function __floret_at
    test (__floret_place) = "$argv"
end

function __floret_in
    string match -q -- "$argv *" (__floret_place)' '
end

# Of a word that begins with NAME=, those that may follow it.
function __floret_named_folders
    set -l word (commandline -ct | string replace -r -- '^--[^=]*=' '')
    set -l name (string match -r -- '^[^=]*=' $word)
    or return
    printf '%s\n' $name(__fish_complete_directories ./(string replace -- $name '' $word) |
        string replace -r '^\./' '')
end

complete -c floret -e
complete -c floret -f
)sh";

std::string quoted(std::string_view text) {
  std::string word = "'";
  for (const char c : text) {
    if (c == '\'' || c == '\\') word += '\\';
    word += c;
  }
  return word + "'";
}

std::string offer_for(const Value& value) {
  switch (value.kind) {
    case Value::Kind::text: break;
    case Value::Kind::choice: return "-f -a " + quoted(value.choices);
    case Value::Kind::file: return "-F";
    case Value::Kind::folder: return "-f -a '(__fish_complete_directories)'";
    case Value::Kind::named_folder: return "-f -a '(__floret_named_folders)'";
    case Value::Kind::maybe_named_folder:
      return "-f -a '(__floret_named_folders; or __fish_complete_directories)'";
  }
  return "-f";
}

std::string rule_for(const Flag& flag) {
  std::string rule = flag.value ? "-r " + offer_for(*flag.value) + " " : "";
  for (const std::string& name : flag.names) {
    rule += name.starts_with("--") ? "-l " + name.substr(2) + " " : "-s " + name.substr(1) + " ";
  }
  return rule + "-d " + quoted(flag.meaning);
}

std::string rules_for(const Command& command) {
  std::string rules = "\n";
  const auto add = [&](bool anywhere_after_it, const std::string& rule) {
    rules += fmt::format("complete -c floret -n '__floret_{} {}' {}\n",
                         anywhere_after_it ? "in" : "at", command.path, rule);
  };
  for (const auto& [name, purpose] : command.subcommands) {
    add(false, fmt::format("-a {} -d {}", name, quoted(purpose)));
  }
  for (const Flag& flag : command.flags) add(command.subcommands.empty(), rule_for(flag));
  if (command.argument) add(command.argument->repeats, offer_for(*command.argument));
  return rules;
}

}  // namespace

std::string fish_script(const Outline& outline) {
  std::string rules;
  std::set<std::string> switches;
  for (const Command& command : outline) {
    rules += rules_for(command);
    for (const Flag& flag : command.flags) {
      if (!flag.value) switches.insert(flag.names.begin(), flag.names.end());
    }
  }
  return fmt::format("# Made by `floret completion fish`.\n\nset -g __floret_switches {}\n{}{}",
                     fmt::join(switches, " "), engine, rules);
}

}  // namespace floret::completion
