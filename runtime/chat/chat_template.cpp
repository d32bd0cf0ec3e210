#include "runtime/chat/chat_template.hpp"

#include <array>
#include <ctime>
#include <utility>

#include "runtime/base/contains.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/chat/jinja/interpreter.hpp"
#include "runtime/chat/jinja/limits.hpp"
#include "runtime/chat/jinja/parser.hpp"
#include "runtime/chat/template_files.hpp"
#include "runtime/chat/transcript.hpp"
#include "runtime/tokenizer/utf8.hpp"

namespace floret {
namespace {

using jinja::Value;
using nlohmann::ordered_json;

/// Some templates build a special token around one of these.
constexpr std::array<std::string_view, 7> usual_roles = {
    "system", "developer", "user", "assistant", "tool", "function", "ipython"};

/// Not for a conversation to set, even where the model has no such token.
constexpr std::array<std::string_view, 10> reserved_variables = {
    "messages",  "tools",     "add_generation_prompt",
    "bos_token", "eos_token", "unk_token",
    "sep_token", "pad_token", "cls_token",
    "mask_token"};

/// Each takes some fifty times the bytes that can spell it.
constexpr int most_values = 100'000;

Value quotation(std::string_view text) {
  utf8::check(text, "a text in the conversation");
  return Value::string(jinja::Text(text, jinja::Origin::conversation));
}

// NOLINTNEXTLINE(misc-no-recursion)
Value to_value(const ordered_json& json, int& values, int depth = 0) {
  if (++values > most_values) refuse("the conversation has more than {} values", most_values);
  if (depth >= jinja::max_nesting) refuse("the conversation nests more than {} levels deep", depth);
  if (json.is_string()) return quotation(json.get_ref<const std::string&>());
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number()) {
    const bool too_large =
        json.is_number_unsigned() && !std::in_range<std::int64_t>(json.get<std::uint64_t>());
    if (json.is_number_float() || too_large) return Value::real(json.get<double>());
    return Value::integer(json.get<std::int64_t>());
  }
  if (json.is_array()) {
    jinja::Items items;
    for (const ordered_json& item : json) items.push_back(to_value(item, values, depth + 1));
    return Value::sequence(std::move(items));
  }
  if (!json.is_object()) return Value::none();
  jinja::Entries entries;
  for (const auto& [key, item] : json.get_ref<const ordered_json::object_t&>()) {
    Value value = to_value(item, values, depth + 1);
    if (key == "role" && item.is_string() && contains(usual_roles, value.view())) {
      value = Value::string(value.view());
    }
    entries.emplace_back(quotation(key), std::move(value));
  }
  return Value::mapping(std::move(entries));
}

/// Always the same, or a run's examples would change at midnight and it could not be resumed.
std::time_t date_in_training() {
  std::tm noon{.tm_hour = 12, .tm_mday = 1, .tm_mon = 0, .tm_year = 2025 - 1900, .tm_isdst = -1};
  return std::mktime(&noon);
}

class Program {
public:
  explicit Program(TemplateSource source) : source_(std::move(source)) {
    const std::string& text = source_.text;
    if (text.size() > jinja::max_source_bytes) {
      refuse("{} is longer than {} bytes", source_.origin, jinja::max_source_bytes);
    }
    // It would drop every message without a word.
    if (trim(text).empty()) refuse("{} is empty", source_.origin);
    utf8::check(text, source_.origin);
    try {
      block_ = jinja::parse_template(text);
    } catch (const Error& error) {
      refuse("{}, {}", source_.origin, error.what());
    }
  }

  const std::string& text() const { return source_.text; }

  /// An error may reach a client of the API, so it does not say where the file is.
  jinja::Rendering run(jinja::Variables variables, std::time_t now) const try {
    return jinja::interpret(block_, std::move(variables), now);
  } catch (const Error& error) {
    refuse("the chat template, {}", error.what());
  }

private:
  TemplateSource source_;
  jinja::Node block_;
};

}  // namespace

struct ChatTemplate::Parsed {
  explicit Parsed(TemplateFiles files) : standard(std::move(files.standard)) {
    if (files.for_tools) tool_use.emplace(std::move(*files.for_tools));
    for (const auto& [name, token] : files.special_tokens) tokens[name] = Value::string(token);
  }

  const Program& program(bool with_tools) const {
    return with_tools && tool_use ? *tool_use : standard;
  }

  jinja::Variables variables(const Conversation& conversation) const {
    if (!conversation.messages.is_array()) refuse("the messages are not a list");
    int values = 0;
    jinja::Variables all = tokens;
    all["documents"] = Value::none();
    for (const auto& [name, value] : conversation.variables.items()) {
      if (tokens.contains(name) || contains(reserved_variables, name)) {
        refuse("the template's variable '{}' cannot be set", printable(name, 80));
      }
      all[name] = to_value(value, values);
    }
    all["messages"] = to_value(conversation.messages, values);
    all["tools"] = to_value(conversation.tools, values);
    all["add_generation_prompt"] = Value::boolean(conversation.add_generation_prompt);
    return all;
  }

  jinja::Text render(const Conversation& conversation) const {
    return program(!conversation.tools.is_null())
        .run(variables(conversation), std::time(nullptr))
        .text;
  }

  /// Some models' tags for turns and tool results are not marked as special.
  Tokenizer guard(const Tokenizer& tokenizer, const Conversation& conversation) const {
    std::string users_text;
    for (const ordered_json& message : conversation.messages) {
      const ordered_json role =
          message.is_object() ? message.value("role", ordered_json()) : nullptr;
      if (role != "system" && role != "assistant") users_text += message.dump();
    }
    return tokenizer.guarding(program(!conversation.tools.is_null()).text(), users_text);
  }

  Program standard;
  std::optional<Program> tool_use;
  jinja::Variables tokens;
};

std::optional<ChatTemplate> ChatTemplate::find(Repository& repository) {
  auto files = TemplateFiles::read(repository);
  if (!files) return std::nullopt;
  return ChatTemplate(std::make_shared<const Parsed>(std::move(*files)));
}

std::string ChatTemplate::render(const Conversation& conversation) const {
  return std::string(parsed_->render(conversation).view());
}

std::vector<TokenId> ChatTemplate::encode(const Conversation& conversation,
                                          const Tokenizer& tokenizer) const {
  const jinja::Text text = parsed_->render(conversation);
  return parsed_->guard(tokenizer, conversation).encode_rendered(text.view(), text.quoted());
}

Transcript ChatTemplate::transcribe(const Conversation& conversation, const Tokenizer& tokenizer,
                                    int limit) const {
  const jinja::Variables given = parsed_->variables(conversation);
  const auto render = [&](const Value& messages, bool prompt) {
    jinja::Variables variables = given;
    variables["messages"] = messages;
    variables["add_generation_prompt"] = Value::boolean(prompt);
    return parsed_->program(!conversation.tools.is_null())
        .run(std::move(variables), date_in_training());
  };
  return make_transcript(given.at("messages"), render, parsed_->guard(tokenizer, conversation),
                         limit);
}

const std::string& ChatTemplate::source_for_tools() const { return parsed_->program(true).text(); }

}  // namespace floret
