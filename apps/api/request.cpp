#include "apps/api/request.hpp"

#include <climits>

#include "runtime/base/json.hpp"
#include "runtime/base/numbers.hpp"
#include "runtime/base/text.hpp"
#include "runtime/model/token_ids.hpp"

namespace floret::api {
namespace {

constexpr int most_choices = 16;
constexpr int most_top_logprobs = 20;
constexpr std::size_t most_stops = 16;
constexpr std::size_t longest_stop = 1024;

std::map<TokenId, double> read_bias(Parameters& body, int vocab_size) {
  std::map<TokenId, double> bias;
  const Json given = body.take("logit_bias");
  if (given.is_null()) return bias;
  if (!given.is_object()) reject("logit_bias", "must be an object");
  for (const auto& [key, value] : given.items()) {
    const TokenId id = as_number<TokenId>(key).value_or(-1);
    if (id < 0 || id >= vocab_size) {
      reject("logit_bias", "takes token ids below {}, not '{}'", vocab_size, printable(key, 40));
    }
    if (!value.is_number() || std::abs(value.get<double>()) > 100) {
      reject("logit_bias", "takes numbers from -100 to 100");
    }
    bias[id] = value;
  }
  return bias;
}

Sampling read_sampling(Parameters& body, int vocab_size) {
  Sampling sampling{
      .temperature = body.number("temperature", 0, 2).value_or(1),
      .top_k = std::max(static_cast<int>(body.integer("top_k", -1, INT_MAX).value_or(0)), 0),
      .top_p = body.number("top_p", 0, 1).value_or(1),
      .seed = random_id(),
      .presence_penalty = body.number("presence_penalty", -2, 2).value_or(0),
      .frequency_penalty = body.number("frequency_penalty", -2, 2).value_or(0),
      .logit_bias = read_bias(body, vocab_size)};
  if (const auto seed = body.integer("seed", INT64_MIN, INT64_MAX)) {
    sampling.seed = static_cast<std::uint64_t>(*seed);
  }
  if (sampling.top_p == 0) {  // The likeliest token alone.
    sampling.top_p = 1;
    sampling.temperature = 0;
  }
  body.allow_only("min_p", 0);
  body.allow_only("repetition_penalty", 1);
  return sampling;
}

std::vector<std::string> read_stops(Parameters& body) {
  const Json given = body.take("stop");
  if (given.is_object() || given.size() > most_stops) {
    reject("stop", "must be a string, or a list of up to {}", most_stops);
  }
  std::vector<std::string> stops;
  for (const Json& stop : given) {  // A single value is a range of itself.
    if (!stop.is_string() || stop.get_ref<const std::string&>().size() > longest_stop) {
      reject("stop", "takes strings of up to {} bytes", longest_stop);
    }
    if (!stop.get_ref<const std::string&>().empty()) stops.push_back(stop);
  }
  return stops;
}

std::vector<TokenId> tokens_of(const Json& prompt, const Tokenizer& tokenizer) {
  if (prompt.is_string()) return tokenizer.encode(prompt.get_ref<const std::string&>());
  const auto is_id = [](const Json& id) {
    return id.is_number_unsigned() && id.get<std::uint64_t>() <= INT_MAX;
  };
  if (!prompt.is_array() || !std::ranges::all_of(prompt, is_id)) {
    reject("prompt", "must be a text, a list of token ids, or a list of either");
  }
  return prompt.get<std::vector<TokenId>>();
}

void read_completion(Parameters& body, CompletionRequest& request) {
  Json prompts = body.take("prompt");
  if (!prompts.is_array() || prompts.empty() || prompts.front().is_number()) {
    prompts = Json::array({prompts});
  }
  for (const Json& prompt : prompts) {
    request.prompts.push_back(tokens_of(prompt, request.served.language->tokenizer));
  }
  request.top_logprobs = body.integer("logprobs", 0, most_top_logprobs);
  body.allow_only("best_of", request.choices_per_prompt);
  body.allow_only("echo", false);
  body.allow_only("suffix", "");
}

void read_chat_logprobs(Parameters& body, CompletionRequest& request) {
  const auto top = body.integer("top_logprobs", 0, most_top_logprobs).value_or(0);
  if (body.flag("logprobs").value_or(false)) {
    request.top_logprobs = top;
  } else if (top > 0) {
    reject("top_logprobs", "needs 'logprobs' to be true");
  }
}

void check_prompts(const CompletionRequest& request) {
  const std::string param = request.kind == CompletionKind::chat ? "messages" : "prompt";
  const ServedModel& served = request.served;
  for (const std::vector<TokenId>& prompt : request.prompts) {
    if (std::ssize(prompt) > served.context_length) {
      throw ApiError(
          400,
          fmt::format("the prompt has {} tokens, and this model's maximum context length is {}",
                      prompt.size(), served.context_length),
          param, "context_length_exceeded");
    }
    try {
      check_token_ids(prompt, served.language->vocab_size());
    } catch (const Error& error) {
      throw ApiError(400, error.what(), param);
    }
  }
}

}  // namespace

const ServedModel& find_model(std::span<const ServedModel> models, std::string_view id) {
  const auto found = std::ranges::find(models, id, &ServedModel::id);
  if (found != models.end()) return *found;
  throw ApiError(404,
                 fmt::format("there is no model '{}'; /v1/models lists them", printable(id, 200)),
                 "model", "model_not_found");
}

CompletionRequest parse_request(CompletionKind kind, std::string_view text,
                                std::span<const ServedModel> models) {
  Parameters body(parse_ordered_json(text, "the body"), "");
  CompletionRequest request{kind, find_model(models, body.required_text("model"))};
  const ServedModel& served = request.served;
  request.choices_per_prompt = static_cast<int>(body.integer("n", 1, most_choices).value_or(1));
  request.stops = read_stops(body);

  GenerationOptions& generation = request.generation;
  generation.sampling = read_sampling(body, served.language->vocab_size());
  generation.max_new_tokens = kind == CompletionKind::chat ? INT_MAX : 16;
  for (const char* key : {"max_tokens", "max_completion_tokens"}) {
    if (const auto most = body.integer(key, 1, INT_MAX))
      generation.max_new_tokens = static_cast<int>(*most);
  }
  if (!body.flag("ignore_eos").value_or(false)) generation.end_tokens = served.language->end_tokens;

  request.is_streamed = body.flag("stream").value_or(false);
  request.streams_usage = body.object("stream_options").flag("include_usage").value_or(false);
  body.ignore({"user", "metadata", "store", "service_tier", "safety_identifier", "prediction",
               "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"});
  if (kind == CompletionKind::chat) {
    read_chat_logprobs(body, request);
    read_chat(body, request);
  } else {
    read_completion(body, request);
  }
  body.finish();
  check_prompts(request);
  return request;
}

}  // namespace floret::api
