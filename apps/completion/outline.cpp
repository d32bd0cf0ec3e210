#include "apps/completion/outline.hpp"

#include <algorithm>
#include <map>

#include <CLI/CLI.hpp>

namespace floret::completion {
namespace {

using enum Value::Kind;

// Floret parses these itself, so CLI11 does not know them. A test holds them to those parsers.
const std::map<std::string, std::string> choices_by_name{
    {"--compression", "none float16 bfloat16 meanstd16 uniform8 quantile8 blockwise8"},
    {"--device", "cpu cuda"},
    {"--expert-type", "ffn transformer nop"},
    {"--kernels", "tuned libtorch"},
    {"--method", "lora prompt deep-prompt"},
    {"--optimizer", "adam sgd none"},
    {"--schedule", "linear cosine constant"},
    {"--weights", "native f32 bf16 f16 int8 int4"},
    {"SHELL", "bash zsh fish"},
};

const std::map<std::string, Value::Kind> kinds_by_placeholder{
    {"FILE", file},
    {"DIR", folder},
    {"MODEL", folder},
    {"NAME=DIR", named_folder},
    {"[NAME=]DIR", maybe_named_folder},
};

Value value_of(const CLI::Option& option) {
  const std::string name = option.get_name();
  Value value{option.get_positional() ? name : option.get_type_name()};
  value.repeats = option.get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll ||
                  option.get_expected_max() > 1;
  if (choices_by_name.contains(name)) {
    value.kind = choice;
    value.choices = choices_by_name.at(name);
  } else if (value.placeholder.find('|') != std::string::npos) {
    value.kind = choice;
    value.choices = value.placeholder;
    std::ranges::replace(value.choices, '|', ' ');
  } else if (kinds_by_placeholder.contains(value.placeholder)) {
    value.kind = kinds_by_placeholder.at(value.placeholder);
  }
  return value;
}

Flag flag_of(const CLI::Option& option) {
  Flag flag{.meaning = option.get_description()};
  for (const std::string& name : option.get_snames()) flag.names.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) flag.names.push_back("--" + name);
  if (option.get_items_expected_max() > 0) flag.value = value_of(option);
  return flag;
}

}  // namespace

Outline outline_of(const CLI::App& program) {
  std::vector<const CLI::App*> apps{&program};
  Outline outline{{program.get_name()}};
  for (std::size_t i = 0; i < apps.size(); ++i) {
    for (const CLI::Option* option : apps[i]->get_options()) {
      if (option->get_positional()) {
        outline[i].argument = value_of(*option);
      } else {
        outline[i].flags.push_back(flag_of(*option));
      }
    }
    for (const CLI::App* below : apps[i]->get_subcommands({})) {
      outline[i].subcommands.push_back({below->get_name(), below->get_description()});
      outline.push_back({outline[i].path + " " + below->get_name()});
      apps.push_back(below);
    }
  }
  return outline;
}

}  // namespace floret::completion
