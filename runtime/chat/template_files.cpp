#include "runtime/chat/template_files.hpp"

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/json.hpp"

namespace floret {
namespace {

using nlohmann::json;

constexpr const char* config_file = "tokenizer_config.json";

json read_object(Repository& repository, const std::string& file) {
  const auto text = repository.read(file);
  json object = text ? parse_json(*text, repository.describe(file)) : json::object();
  if (!object.is_object()) refuse("{} is not a JSON object", repository.describe(file));
  return object;
}

std::optional<TemplateSource> from_file(Repository& repository, const std::string& file) {
  auto text = repository.read(file);
  if (!text) return std::nullopt;
  return TemplateSource{std::move(*text), repository.describe(file)};
}

std::optional<TemplateSource> from_config(const json& config, const std::string& name,
                                          const std::string& file) {
  const json entry = config.value("chat_template", json());
  const std::string origin = fmt::format("the chat_template in {}", file);
  if (entry.is_null() || (entry.is_string() && name != "default")) return std::nullopt;
  if (entry.is_string()) return TemplateSource{entry.get<std::string>(), origin};
  for (const json& named : entry) {
    if (!named.contains("name") || !named.value("template", json()).is_string()) {
      refuse("{} is neither text nor a list of names and templates", origin);
    }
    if (named["name"] == name) return TemplateSource{named["template"].get<std::string>(), origin};
  }
  return std::nullopt;
}

void read_tokens(const json& object, std::map<std::string, std::string>& tokens) {
  for (const auto& [name, entry] : object.items()) {
    if (!name.ends_with("_token")) continue;
    const json content = entry.is_object() ? entry.value("content", json()) : entry;
    if (content.is_string()) tokens[name] = content.get<std::string>();
  }
}

}  // namespace

std::optional<TemplateFiles> TemplateFiles::read(Repository& repository) {
  const json config = read_object(repository, config_file);
  auto standard = from_file(repository, "chat_template.jinja");
  std::optional<TemplateSource> for_tools;
  if (standard) {
    for_tools = from_file(repository, "additional_chat_templates/tool_use.jinja");
  } else {
    standard = from_config(config, "default", repository.describe(config_file));
    for_tools = from_config(config, "tool_use", repository.describe(config_file));
  }
  if (!standard) return std::nullopt;

  TemplateFiles files{std::move(*standard), std::move(for_tools), {}};
  read_tokens(config, files.special_tokens);
  if (const json extra = config.value("extra_special_tokens", json()); extra.is_object()) {
    read_tokens(extra, files.special_tokens);
  }
  // transformers takes a config without this key for an old one, which the map overrides.
  if (!config.contains("added_tokens_decoder")) {
    read_tokens(read_object(repository, "special_tokens_map.json"), files.special_tokens);
  }
  return files;
}

}  // namespace floret
