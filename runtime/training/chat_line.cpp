#include "runtime/training/chat_line.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

// A template writes keys in the order in which it gets them.
using Json = nlohmann::ordered_json;

std::string shown(const Json& value) { return printable(value.dump(), 60); }

/// OpenAI's format, and tables with fixed columns, keep some JSON in a string.
void unwrap(Json& value, std::string_view name) {
  if (value.is_string()) value = parse_ordered_json(value.get<std::string>(), name);
}

std::string text_of(const Json& content) {
  if (content.is_string()) return content.get<std::string>();
  if (!content.is_array()) refuse(R"("content" must be a string, not {})", shown(content));
  std::string text;
  for (const Json& part : content) {
    if (!part.contains("text") || !part["text"].is_string()) {
      refuse(R"("content" has a part that is not text: {})", shown(part));
    }
    text += part["text"].get<std::string>();
  }
  return text;
}

void read_calls(Json& calls) {
  if (!calls.is_array()) refuse(R"("tool_calls" must be a list, not {})", shown(calls));
  for (Json& call : calls) {
    Json& function = call.contains("function") ? call["function"] : call;
    if (!function.contains("name") || !function["name"].is_string())
      refuse("a tool call has no name: {}", shown(call));
    if (function.contains("arguments")) unwrap(function["arguments"], R"("arguments")");
  }
}

Json read_message(const Json& given) {
  if (!given.contains("role") || !given["role"].is_string()) {
    refuse(R"(expected an object with a "role" and a "content", and found {})", shown(given));
  }
  // Many templates skip a role that they do not know, such as "User".
  const std::string role = given["role"].get<std::string>();
  if (role.empty() || role.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") != std::string::npos) {
    refuse("the role {} is not a word in lower case", shown(given["role"]));
  }
  // Templates ask whether a key is there, and exporters write every column.
  Json message;
  for (const auto& [key, value] : given.items()) {
    if (!value.is_null() && (key != "tool_calls" || !value.empty())) message[key] = value;
  }
  if (message.value("weight", Json(1)) != 1) refuse(R"("weight" is not supported)");
  if (message.contains("function_call")) refuse(R"(write "function_call" as "tool_calls")");
  if (message.contains("tool_calls")) {
    read_calls(message["tool_calls"]);
  } else if (!message.contains("content")) {
    refuse(R"(it has no "content")");
  }
  message["content"] = text_of(message.value("content", Json("")));
  return message;
}

}  // namespace

Conversation read_chat_line(std::string_view line) {
  Json row = parse_ordered_json(line, "it");
  Conversation chat{.tools = std::move(row["tools"]), .add_generation_prompt = false};
  unwrap(chat.tools, R"("tools")");
  if (!chat.tools.is_null() && !chat.tools.is_array()) {
    refuse(R"("tools" must be a list, not {})", shown(chat.tools));
  }
  if (chat.tools.empty()) chat.tools = nullptr;

  const Json& messages = row["messages"];
  if (!messages.is_array()) refuse(R"("messages" must be a list, not {})", shown(messages));
  for (const Json& message : messages) {
    try {
      chat.messages.push_back(read_message(message));
    } catch (const Error& error) {
      refuse("message {}: {}", chat.messages.size() + 1, error.what());
    }
  }
  if (std::ranges::none_of(messages, [](const Json& one) { return one["role"] == "assistant"; })) {
    refuse(R"(no message has the role "assistant")");
  }
  return chat;
}

}  // namespace floret
