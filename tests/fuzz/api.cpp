// An input is the bytes of a connection, a body for both endpoints, and then a model's answer.

#include "apps/api/gate.hpp"
#include "apps/api/request.hpp"
#include "runtime/answer/grammar.hpp"
#include "runtime/answer/stop_strings.hpp"
#include "runtime/http/framing.hpp"
#include "tests/fuzz/small_model.hpp"

namespace floret::api {
namespace {

using fuzz::expect;
using fuzz::Inputs;
using fuzz::next_part;

constexpr int vocab_size = 259;
constexpr int context_length = 400;

constexpr const char* chat_template = R"({% if tools %}<tool_call>{{ tools | tojson }}{% endif %}
{% for m in messages %}<|start|>{{ m.role + m.content }}
{% for call in m.tool_calls %}{{ call.function.arguments | tojson }}{% endfor %}<|end|>
{% endfor %}{{ enable_thinking }})";

std::span<const ServedModel> models() {
  static const ServedModel model = [] {
    fuzz::MemoryRepository files(
        fuzz::MemoryRepository::Files{{"chat_template.jinja", chat_template}});
    const auto language = std::make_shared<const Language>(files, fuzz::byte_tokenizer(),
                                                           std::vector{257}, vocab_size);
    return ServedModel{"m", nullptr, language, context_length};
  }();
  return {&model, 1};
}

/// False if the action turns the request away, which must be as the client's mistake.
template <class Action>
bool admits(Action action) try {
  return fuzz::accepts(action);
} catch (const ApiError& error) {
  expect(error.status() / 100 == 4, error.what());
  expect(Json::accept(error.response().body), "a refusal is JSON");
  return false;
}

std::optional<http::Request> read_request(std::string_view bytes, std::size_t at_a_time) {
  using enum http::RequestReader::Event;
  const http::Limits limits{.header_bytes = 512, .body_bytes = 256};
  http::RequestReader reader(limits);
  std::string arrived;
  for (auto event = starved; event != complete; event = reader.read(arrived)) {
    if (event == refused) expect(reader.refusal_status >= 400, "a refusal has a status");
    if (event == refused || (event == starved && bytes.empty())) return std::nullopt;
    if (event != starved) continue;
    expect(arrived.size() <= limits.header_bytes, "a connection holds only so much");
    arrived += bytes.substr(0, at_a_time);
    bytes.remove_prefix(std::min(at_a_time, bytes.size()));
  }
  expect(reader.request.body.size() <= reader.body_room, "a body keeps to its room");
  return reader.request;
}

bool reads_connection(std::string_view bytes) {
  static const Gate gate(std::nullopt, "127.0.0.1");
  const auto whole = read_request(bytes, bytes.size());
  const auto dripped = read_request(bytes, 7);
  if (!whole || !dripped) return false;
  expect(whole->method == dripped->method && whole->path == dripped->path &&
             whole->headers == dripped->headers && whole->body == dripped->body,
         "a request is the same however it arrives");
  expect(whole->path.starts_with('/') && whole->path.find('\0') == std::string::npos,
         "a path is a path");
  return admits([&] { gate.check_origin(*whole); });
}

void check_request(const CompletionRequest& request) {
  expect(request.choices() > 0 && request.generation.max_new_tokens > 0, "it asks for something");
  const auto is_token = [](TokenId id) { return id >= 0 && id < vocab_size; };
  for (const std::vector<TokenId>& prompt : request.prompts) {
    expect(
        !prompt.empty() && prompt.size() <= context_length && std::ranges::all_of(prompt, is_token),
        "a prompt fits the model");
  }
  for (const auto& [id, bias] : request.generation.sampling.logit_bias) {
    expect(is_token(id) && std::abs(bias) <= 100, "a bias is a token's");
  }
  for (const std::string& opening : request.openings) {
    Grammar grammar(request.openings, request.closing);
    expect(grammar.accept(opening + "{}") && grammar.is_complete(), "each opening can be written");
  }
}

void read_answer(const CompletionRequest& request, std::string_view answer) {
  StopStrings stops(request.stops);
  std::string passed;
  for (const char byte : answer) passed += stops.push({&byte, 1});
  passed += stops.finish();
  expect(answer.starts_with(passed) && (stops.has_stopped() || passed == answer),
         "only a stop string shortens an answer");
  if (!request.openings.empty()) Grammar(request.openings, request.closing).accept(answer);
  if (!request.tools) return;
  for (const ToolFormat format : {ToolFormat::hermes, ToolFormat::llama3}) {
    ToolCallReader reader(format, request.tools->names);
    const auto first = reader.push(answer.substr(0, answer.size() / 2));
    const auto second = reader.push(answer.substr(answer.size() / 2));
    const auto last = reader.finish();
    expect(first.calls.size() + second.calls.size() + last.calls.size() > 0 ||
               first.text + second.text + last.text == answer,
           "an answer without calls stays whole");
  }
}

bool reads_body(CompletionKind kind, const std::string& body, const std::string& answer) {
  return admits([&] {
    const CompletionRequest request = parse_request(kind, body, models());
    check_request(request);
    read_answer(request, answer);
  });
}

bool run(std::string_view input) {
  Inputs parts = fuzz::parts_of(input);
  parts.resize(3);
  return std::ranges::any_of(
      std::array{reads_connection(parts[0]), reads_body(CompletionKind::chat, parts[1], parts[2]),
                 reads_body(CompletionKind::completions, parts[1], parts[2])},
      std::identity{});
}

Inputs seeds() {
  const std::string tools = next_part + R"({"model": "m", "parallel_tool_calls": false,
    "messages": [{"role": "assistant", "content": null, "tool_calls": [
      {"id": "1", "function": {"name": "f", "arguments": "{\"a\": 1}"}}]},
      {"role": "tool", "tool_call_id": "1", "content": "2"}],
    "tools": [{"type": "function", "function": {"name": "f", "strict": false}},
              {"function": {"name": "g", "parameters": {}}}], "tool_choice": )";
  const std::string call = R"({"name": "f", "arguments": {"a": [-1.5e+3, true, "é\ud83d\ude00"]}})";
  const std::string sized =
      "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nOrigin: http://localhost\r\n"
      "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n{}";
  const std::string chunked =
      "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
      "1;a=b\r\n{\r\n1\r\n}\r\n0\r\nA: b\r\n\r\n";
  return {
      "GET /v1/models/a%2Fb?c=d HTTP/1.0\r\nHost: [::1]:7471\r\nConnection: keep-alive\r\n\r\n",
      sized,
      chunked,
      next_part + R"({"model": "m", "prompt": ["a", [1, 2]], "n": 2, "best_of": 2, "logprobs": 1,
        "max_tokens": 5.0, "stop": ["ab", "é"], "echo": false, "suffix": "", "ignore_eos": true,
        "temperature": 0.5, "top_k": -1, "top_p": 0, "seed": 7, "presence_penalty": 1, "min_p": 0,
        "frequency_penalty": -1, "logit_bias": {"7": -100}, "user": "u"})" +
          next_part + "aaab",
      next_part + R"({"model": "m", "stream": true, "stream_options": {"include_usage": true},
        "messages": [{"role": "developer", "name": "n", "content": [{"type": "text", "text": "a"}]}],
        "logprobs": true, "top_logprobs": 2, "max_completion_tokens": 9, "modalities": ["text"],
        "response_format": {"type": "json_object"},
        "chat_template_kwargs": {"enable_thinking": false}})" +
          next_part + call,
      tools + R"("required"})" + next_part + "<tool_call>\n" + call + "\n</tool_call> a",
      tools + R"({"type": "function", "function": {"name": "f"}}})" + next_part + call + "; " +
          call,
  };
}

}  // namespace
}  // namespace floret::api

const floret::fuzz::Target floret::fuzz::api{
    "api", floret::api::run, floret::api::seeds,
    "HEAD close gzip %00 ffffffffffffffff auto none refusal system audio function_call <|end|>"};
