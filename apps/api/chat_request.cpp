#include "apps/api/request.hpp"
#include "runtime/base/contains.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"

namespace floret::api {
namespace {

constexpr std::size_t most_tools = 128;
constexpr std::array roles{"system", "developer", "user", "assistant", "tool"};

/// Calls `read` with each object of a list, and gathers the results.
template <class Read>
Json read_each(const Json& list, const std::string& name, Read read) {
  Json results = Json::array();
  for (const Json& item : list) {
    results.push_back(read(Parameters(item, fmt::format("{}[{}]", name, results.size()))));
  }
  return results;
}

std::string read_part(Parameters part) {
  const std::string type = part.required_text("type");
  if (type != "text" && type != "refusal")
    reject(part.name_of("type"), "must be text: these models read nothing else");
  return part.required_text(type);
}

std::string read_content(Parameters& message, bool may_be_absent) {
  const Json content = message.take("content");
  if (content.is_string()) return content;
  if (content.is_null() && may_be_absent) return "";
  if (!content.is_array())
    reject(message.name_of("content"), "must be a string or a list of parts");
  std::string text;
  for (const Json& part : read_each(content, message.name_of("content"), read_part)) {
    text += (text.empty() ? "" : "\n") + part.get<std::string>();
  }
  return text;
}

// Templates expect the arguments as an object.
Json read_call(Parameters call) {
  Parameters function = call.object("function");
  Json arguments = function.take("arguments");
  if (arguments.is_null() || arguments == Json("")) arguments = Json::object();
  try {
    if (arguments.is_string()) arguments = parse_ordered_json(arguments.get<std::string>(), "it");
  } catch (const Error& error) {
    reject(function.name_of("arguments"), "cannot be read: {}", error.what());
  }
  const std::string id = call.text("id").value_or("");
  const std::string name = function.required_text("name");
  return {
      {"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}};
}

Json read_message(Parameters message) {
  const std::string role = message.required_text("role");
  if (!contains(roles, role)) {
    reject(message.name_of("role"), "must be system, developer, user, assistant or tool");
  }
  const std::string content = read_content(message, role == "assistant");
  Json turn{{"role", role == "developer" ? "system" : role}, {"content", content}};
  for (const char* key : {"name", "tool_call_id", "reasoning_content"}) {
    if (const auto value = message.text(key)) turn[key] = *value;
  }
  if (const Json calls = message.list("tool_calls"); !calls.empty()) {
    turn["tool_calls"] = read_each(calls, message.name_of("tool_calls"), read_call);
  }
  // Clients send a message back with all that came in it, so other members are passed over.
  message.allow_only("function_call", nullptr);
  message.allow_only("audio", nullptr);
  return turn;
}

std::string read_tool_name(Parameters tool) {
  tool.allow_only("type", "function");
  Parameters function = tool.object("function");
  function.allow_only("strict", false);
  return function.required_text("name");
}

/// The tools to show the model, or null.
Json read_tools(Parameters& body, CompletionRequest& request) {
  Json tools = body.list("tools");
  if (tools.size() > most_tools) reject("tools", "may list {}", most_tools);
  auto names = read_each(tools, "tools", read_tool_name).get<std::set<std::string>>();
  const bool allows_several = body.flag("parallel_tool_calls").value_or(true);
  const Json choice = body.take("tool_choice");
  const bool is_forced = choice.is_object() || choice == "required";
  if (!is_forced && !choice.is_null() && choice != "auto" && choice != "none") {
    reject("tool_choice", "must be auto, none, required or a function");
  }
  if (choice.is_object()) {
    const std::string name = read_tool_name({choice, "tool_choice"});
    if (!names.contains(name))
      reject("tool_choice", "names '{}', which is not in 'tools'", printable(name, 80));
    names = {name};
  }
  if (is_forced && tools.empty()) reject("tool_choice", "needs 'tools'");
  if (tools.empty() || choice == "none") return nullptr;

  const auto format = request.served.language->tool_format;
  if (!format) {
    reject("tools", "needs a model whose chat template has the Qwen/Hermes or the Llama 3 format");
  }
  if (is_forced) {
    for (const std::string& name : names)
      request.openings.push_back(before_arguments(*format, name));
    std::ranges::sort(request.openings);
    request.closing = after_arguments(*format);
  }
  request.tools = {*format, std::move(names), allows_several};
  return tools;
}

void read_format(Parameters& body, CompletionRequest& request) {
  Parameters format = body.object("response_format");
  const std::string type = format.text("type").value_or("text");
  if (type != "text" && type != "json_object") {
    reject("response_format", "must have the type text or json_object");
  }
  format.finish();  // Some clients add a schema to json_object.
  if (type == "text") return;
  if (request.tools) reject("response_format", "cannot be combined with 'tools'");
  request.openings = {""};
}

}  // namespace

void read_chat(Parameters& body, CompletionRequest& request) {
  const Language& language = *request.served.language;
  if (!language.chat_template) {
    reject("model", "cannot chat, so use /v1/completions: {}", language.why_no_chat);
  }
  Conversation conversation;
  conversation.messages = read_each(body.list("messages"), "messages", read_message);
  conversation.tools = read_tools(body, request);
  if (conversation.messages.empty()) reject("messages", "must have at least one");
  read_format(body, request);
  body.allow_only("modalities", Json::array({"text"}));
  if (Json variables = body.take("chat_template_kwargs"); !variables.is_null()) {
    if (!variables.is_object()) reject("chat_template_kwargs", "must be an object");
    conversation.variables = std::move(variables);
  }
  try {
    request.prompts = {language.chat_template->encode(conversation, language.tokenizer)};
  } catch (const Error& error) {
    throw ApiError(400, error.what(), "messages");
  }
}

}  // namespace floret::api
