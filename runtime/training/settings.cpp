#include "runtime/training/settings.hpp"

#include <cmath>

#include "runtime/adapter/adapter.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/units.hpp"

namespace floret {
namespace {

using Text = const std::string&;

constexpr int most_steps = 1'000'000'000;
constexpr int largest_size = 1 << 20;

Method parse_method(Text text) {
  for (const Method method : {Method::lora, Method::prompt, Method::deep_prompt}) {
    if (text == name_of(method)) return method;
  }
  refuse("'{}' is not one of lora, prompt and deep-prompt", text);
}

int parse_steps(Text text) { return parse_within(text, 1, most_steps); }

double parse_amount(Text text) {
  const double amount = parse_number(text);
  if (!std::isfinite(amount) || amount < 0) refuse("{} is not a finite number of 0 or more", text);
  return amount;
}

double parse_share(Text text) {
  const double share = parse_amount(text);
  if (share >= 1) refuse("{} is not a share below 1, such as 0.1", text);
  return share;
}

double parse_alpha(Text text) {
  const double alpha = parse_amount(text);
  if (alpha == 0) refuse("with 0 the adapter could change nothing");
  return alpha;
}

void add_targets(std::set<std::string>& targets, Text text) {
  const auto names = split(text, ", ");
  if (names.empty()) refuse("'{}' names no layer", text);
  for (const std::string_view name : names) targets.emplace(name);
}

}  // namespace

std::string_view name_of(Method method) {
  switch (method) {
    case Method::lora: return "lora";
    case Method::prompt: return "prompt";
    case Method::deep_prompt: return "deep-prompt";
  }
  return "unknown";
}

double TrainingSettings::peak_rate() const {
  if (lr) return *lr;
  return adapter.method == Method::lora ? 5e-4 : 1e-2;
}

Recipe TrainingSettings::recipe() const {
  const auto text = [](auto value) { return fmt::format("{}", value); };
  return {{"--method", text(name_of(adapter.method))},
          {"--batch-size", text(batch_size)},
          {"--accumulate", text(accumulate)},
          {"--max-length", text(max_length)},
          {"--held-out", text(held_out)},
          {"--shuffle", shuffle ? "on" : "off"},
          {"--seed", text(seed)},
          {"--lr", text(peak_rate())},
          {"--warmup-steps", warmup_steps ? text(*warmup_steps) : "the default"},
          {"--schedule", text(name_of(schedule))},
          {"--weight-decay", text(weight_decay)},
          {"--max-grad-norm", text(max_grad_norm)}};
}

void TrainingSettings::check() const {
  if (steps && epochs) refuse("give either --steps or --epochs, not both");
  const auto unused = [&](bool given, std::string_view flag) {
    if (given) log::warn("{} has no effect with --method {}", flag, name_of(adapter.method));
  };
  const bool is_lora = adapter.method == Method::lora;
  unused(!is_lora && adapter.lora_rank, "--lora-rank");
  unused(!is_lora && adapter.lora_alpha, "--lora-alpha");
  unused(!is_lora && !adapter.lora_targets.empty(), "--lora-targets");
  unused(is_lora && adapter.prompt_length, "--prompt-length");
}

std::vector<Option> training_options(TrainingSettings& settings) {
  TrainingSettings& s = settings;
  AdapterSettings& adapter = settings.adapter;
  return {
      {"method", "METHOD", "lora, prompt or deep-prompt",
       [&](Text v) { adapter.method = parse_method(v); }},
      {"lora_rank", "R", "Default: 8",
       [&](Text v) { adapter.lora_rank = parse_within(v, 1, max_rank); }},
      {"lora_alpha", "X", "The update is scaled by this over the rank (default: twice the rank)",
       [&](Text v) { adapter.lora_alpha = parse_alpha(v); }},
      {"lora_targets", "A,B",
       "Layers such as q_proj (default: the blocks' linear layers, but no mixture's)",
       [&](Text v) { add_targets(adapter.lora_targets, v); }, Option::Kind::list},
      {"prompt_length", "TOKENS", "Of a prompt or a deep prompt (default: 16)",
       [&](Text v) { adapter.prompt_length = parse_within(v, 1, largest_size); }},

      {"steps", "N", "Take this many optimizer steps", [&](Text v) { s.steps = parse_steps(v); }},
      {"epochs", "N", "Or this many passes over the data (default: 3)",
       [&](Text v) { s.epochs = parse_steps(v); }},
      {"batch_size", "N", "Examples in a batch (default: 8)",
       [&](Text v) { s.batch_size = parse_within(v, 1, largest_size); }},
      {"accumulate", "N", "Batches in a step (default: 1)",
       [&](Text v) { s.accumulate = parse_within(v, 1, largest_size); }},
      {"max_length", "TOKENS", "Longer examples are truncated (default: 512)",
       [&](Text v) { s.max_length = parse_within(v, 2, 16 * largest_size); }},
      {"held_out", "SHARE", "Of the examples, to evaluate on; 0 is none (default: 0.1)",
       [&](Text v) { s.held_out = parse_share(v); }},
      {"shuffle", "on|off", "Off keeps the file's order, and holds out its end (default: on)",
       [&](Text v) { s.shuffle = parse_switch(v); }, Option::Kind::on_off},
      {"seed", "S", "For the split, the order and the first values (default: 0)",
       [&](Text v) { s.seed = static_cast<std::uint64_t>(parse_integer(v)); }},

      {"lr", "X", "The peak learning rate (default: 5e-4 for lora, else 1e-2)",
       [&](Text v) { s.lr = parse_amount(v); }},
      {"warmup_steps", "N", "Over which the rate rises from 0 (default: a twentieth of the run)",
       [&](Text v) { s.warmup_steps = parse_within(v, 0, most_steps); }},
      {"schedule", "DECAY", "After that: linear, cosine or constant (default: linear)",
       [&](Text v) { s.schedule = parse_decay(v); }},
      {"weight_decay", "X", "AdamW's (default: 0)",
       [&](Text v) { s.weight_decay = parse_amount(v); }},
      {"max_grad_norm", "X", "Clips the gradient; 0 never does (default: 1)",
       [&](Text v) { s.max_grad_norm = parse_amount(v); }},

      {"checkpoint_every", "STEPS", "Save this often, besides once a minute",
       [&](Text v) { s.checkpoint_every = parse_steps(v); }},
      {"eval_every", "STEPS", "Between measures of the held-out loss (default: an epoch)",
       [&](Text v) { s.eval_every = parse_steps(v); }},
  };
}

}  // namespace floret
