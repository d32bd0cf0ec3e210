#include <nlohmann/json.hpp>

#include "apps/commands.hpp"
#include "apps/routes.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/text_file.hpp"
#include "runtime/tokenizer/text_stream.hpp"

namespace floret {
namespace {

constexpr int longest_default_window = 2048;

std::optional<Tokenizer> tokenizer_for(const GenerateFlags& flags, Repository& repository) {
  if (flags.prompt) return load_tokenizer(repository);
  try {
    return find_tokenizer(repository);
  } catch (const Error& error) {
    log::warn("going on without text: {}", error.what());
    return std::nullopt;
  }
}

void print_closing_line(const Generation& result, const std::string& text) {
  const DraftCounts& drafts = result.speculation;
  print_json({{"done", true},
              {"ids", result.ids},
              {"text", text},
              {"finish_reason", result.stopped ? "stop" : "length"},
              {"recoveries", result.recoveries},
              {"exact", result.exact},
              {"first_token_s", to_seconds(result.first_token)},
              {"tokens_per_s", result.tokens_per_second},
              {"speculation",
               {{"drafted", drafts.drafted},
                {"accepted", drafts.accepted},
                {"rejected", drafts.rejected},
                {"most_steps_in_flight", drafts.most_steps_in_flight}}},
              {"route", route_as_json(result.route)}});
}

void log_summary(const Generation& result) {
  log::info("route: {}", route_as_text(result.route));
  log::info("{} tokens: the first after {:.2f} s, then {:.1f} tokens/s", result.ids.size(),
            to_seconds(result.first_token), result.tokens_per_second);
  if (const DraftCounts& drafts = result.speculation; drafts.drafted > 0) {
    log::info("speculation: {} of {} drafted tokens were accepted", drafts.accepted,
              drafts.drafted);
  }
  if (result.recoveries > 0) {
    log::info("recoveries: {}, {}", result.recoveries,
              result.exact ? "all exact" : "through nodes with other arithmetic");
  }
}

}  // namespace

void run_generate(const GenerateFlags& flags) {
  if (flags.prompt.has_value() == flags.prompt_ids.has_value()) {
    refuse("give either --prompt or --prompt-ids");
  }
  flags.decoding.check();
  LanguageModel model = flags.model.open();
  const std::optional<Tokenizer> tokenizer = tokenizer_for(flags, model.repository());
  std::vector<TokenId> prompt = flags.prompt_ids.value_or(std::vector<TokenId>());
  if (flags.prompt && tokenizer) prompt = tokenizer->encode(*flags.prompt);
  GenerationOptions options = flags.decoding.options_for(model, flags.model.options.compute);
  if (!flags.ignore_eos) options.end_tokens = model.end_tokens(tokenizer);

  std::optional<TextStream> stream;
  if (tokenizer) stream.emplace(*tokenizer, prompt);
  std::string text;
  const Generation result = generate(model, prompt, options, [&](const NewToken& token) {
    std::string piece = stream ? stream->push(token.id) : "";
    if (stream && token.is_last) piece += stream->finish();
    text += piece;
    if (flags.json) {
      print_json({{"id", token.id},
                  {"text", piece},
                  {"logprob", log_probability(token.logits, token.id)}});
    } else {
      print(stream ? piece : fmt::format("{}{}", token.id, token.is_last ? "" : ","));
    }
  });
  if (flags.json) {
    print_closing_line(result, text);
  } else {
    print("\n");
    log_summary(result);
  }
}

void run_perplexity(const PerplexityFlags& flags) {
  const std::string text = read_text_file(flags.text);
  LanguageModel model = flags.model.open();
  const Tokenizer tokenizer = load_tokenizer(model.repository());
  std::vector<TokenId> ids;
  try {
    ids = tokenizer.encode(text);
  } catch (const Error& error) {
    refuse("{}: {}", flags.text.string(), error.what());
  }
  const int window = std::min(model.context_length(), longest_default_window);
  const Score result = score(model, ids, flags.window.value_or(window));
  if (flags.json) {
    print_json({{"perplexity", result.perplexity}, {"tokens", result.tokens}});
  } else {
    print(fmt::format("perplexity {:.4f} over {} tokens\n", result.perplexity, result.tokens));
  }
}

void run_tokenize(const std::string& model) {
  const Tokenizer tokenizer = load_tokenizer(*Repository::open(model));
  print_json(tokenizer.encode(read_standard_input()));
}

}  // namespace floret
