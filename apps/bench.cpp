#include <nlohmann/json.hpp>

#include "apps/commands.hpp"
#include "apps/routes.hpp"

namespace floret {
namespace {

void print_table(const Workload& workload, const Speed& speed) {
  const auto row = [](std::string_view name, const std::string& value) {
    print(fmt::format("{:<13}{}\n", name, value));
  };
  row("route", route_as_text(speed.route));
  row("sessions", fmt::format("{} at once, each with {} tokens of prompt and {} new",
                              workload.concurrency, workload.prompt_tokens, workload.new_tokens));
  row("first token", fmt::format("{:.1f} ms", 1000 * speed.first_token));
  row("prefill", fmt::format("{:.1f} tokens/s", speed.prefill_tokens_per_second));
  if (workload.new_tokens == 1) return;
  row("decode", fmt::format("{:.1f} tokens/s", speed.tokens_per_second));
  row("token gap", fmt::format("{:.1f} ms, and at worst {:.1f} ms", 1000 * speed.median_gap,
                               1000 * speed.worst_gap));
}

}  // namespace

void run_bench(const BenchFlags& flags) {
  const Workload& workload = flags.workload;
  workload.check();
  LanguageModel model = flags.model.open();
  const Speed speed = measure_speed(model, workload);
  if (!flags.json) {
    print_table(workload, speed);
    return;
  }
  print_json({{"concurrency", workload.concurrency},
              {"prompt_tokens", workload.prompt_tokens},
              {"new_tokens", workload.new_tokens},
              {"first_token_s", speed.first_token},
              {"prefill_tokens_per_s", speed.prefill_tokens_per_second},
              {"tokens_per_s", speed.tokens_per_second},
              {"gap_median_s", speed.median_gap},
              {"gap_worst_s", speed.worst_gap},
              {"route", route_as_json(speed.route)}});
}

}  // namespace floret
