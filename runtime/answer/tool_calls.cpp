#include "runtime/answer/tool_calls.hpp"

#include <nlohmann/json.hpp>

#include "runtime/answer/json_prefix.hpp"
#include "runtime/answer/stop_strings.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t npos = std::string_view::npos;
constexpr const char* white_space = " \t\r\n";

std::optional<ToolCall> parse_call(std::string_view text) try {
  const Json call = parse_ordered_json(text, "the call");
  if (!call.is_object() || !call.value("name", Json()).is_string()) return std::nullopt;
  // A name alone is a call without arguments, but other members are not to be dropped.
  if (call.size() > 1 && !call.contains("arguments") && !call.contains("parameters")) {
    return std::nullopt;
  }
  Json arguments = call.value("arguments", call.value("parameters", Json::object()));
  if (arguments.is_string()) arguments = parse_ordered_json(arguments.get<std::string>(), "they");
  if (!arguments.is_object()) return std::nullopt;
  return ToolCall{call["name"], arguments.dump()};
} catch (const Error&) {
  return std::nullopt;
}

/// Or of as much as could begin one.
std::size_t size_of_first_object(std::string_view text) {
  JsonPrefix object;
  std::size_t size = 0;
  while (size < text.size() && !object.is_complete() && object.accept(text[size])) ++size;
  return size;
}

/// All of the text as calls, with perhaps semicolons between them; or else none.
std::vector<ToolCall> parse_bare_calls(std::string_view text, const std::set<std::string>& tools) {
  std::vector<ToolCall> calls;
  for (std::size_t start = 0; (start = text.find_first_not_of("; \t\r\n")) != npos;) {
    text.remove_prefix(start);
    const std::size_t size = size_of_first_object(text);
    const auto call = parse_call(text.substr(0, size));
    // Without tags, only its name tells a call from an answer in JSON.
    if (!call || !tools.contains(call->name)) return {};
    calls.push_back(*call);
    text.remove_prefix(size);
  }
  return calls;
}

std::size_t without_trailing_space(std::string_view text) {
  return text.find_last_not_of(white_space) + 1;
}

}  // namespace

std::optional<ToolFormat> tool_format_of(std::string_view chat_template) {
  const auto has = [&](std::string_view part) { return chat_template.find(part) != npos; };
  // Some put XML between the same tags.
  if (has(call_opener) && !has("<function=") && !has("<arg_key>")) return ToolFormat::hermes;
  if (has("<|start_header_id|>") && has("tools")) return ToolFormat::llama3;
  return std::nullopt;
}

std::string before_arguments(ToolFormat format, const std::string& tool) {
  const std::string name = Json(tool).dump();
  return format == ToolFormat::hermes
             ? fmt::format("{}\n{{\"name\": {}, \"arguments\": ", call_opener, name)
             : fmt::format(R"({{"name": {}, "parameters": )", name);
}

std::string after_arguments(ToolFormat format) {
  return format == ToolFormat::hermes ? fmt::format("}}\n{}", call_closer) : "}";
}

ToolCallReader::Parts ToolCallReader::push(std::string_view piece) {
  held_ += piece;
  Parts parts;
  if (format_ == ToolFormat::llama3) {
    const std::string_view start = trim(held_);
    if (has_text_ || (!start.empty() && start.front() != '{')) release(held_.size(), parts);
    return parts;
  }
  while (take_tagged_call(parts)) {
  }
  const std::size_t doubtful =
      std::min(held_.find(call_opener), held_.size() - partial_match(held_, call_opener));
  release(without_trailing_space(std::string_view(held_).substr(0, doubtful)), parts);
  return parts;
}

// A closing tag may also stand inside a string, and a broken call before a good one.
bool ToolCallReader::take_tagged_call(Parts& parts) {
  constexpr int most_tries = 64;
  const std::string_view text = held_;
  int tries = 0;
  for (auto open = text.find(call_opener); open != npos; open = text.find(call_opener, open + 1)) {
    const std::size_t inside = open + call_opener.size();
    for (auto close = text.find(call_closer, inside); close != npos;
         close = text.find(call_closer, close + 1)) {
      if (++tries > most_tries) return false;
      const auto call = parse_call(text.substr(inside, close - inside));
      if (!call) continue;
      const std::size_t before = without_trailing_space(text.substr(0, open));
      release(before, parts);
      held_.erase(0, close + call_closer.size() - before);
      parts.calls.push_back(*call);
      has_calls_ = true;
      return true;
    }
  }
  return false;
}

ToolCallReader::Parts ToolCallReader::finish() {
  Parts parts;
  if (format_ == ToolFormat::llama3) parts.calls = parse_bare_calls(held_, tools_);
  const bool is_space_after_a_call = has_calls_ && trim(held_).empty();
  if (parts.calls.empty() && !is_space_after_a_call) release(held_.size(), parts);
  held_.clear();
  return parts;
}

void ToolCallReader::release(std::size_t bytes, Parts& parts) {
  parts.text.append(held_, 0, bytes);
  held_.erase(0, bytes);
  has_text_ = has_text_ || bytes > 0;
}

}  // namespace floret
