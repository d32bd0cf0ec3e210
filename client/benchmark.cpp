#include "client/benchmark.hpp"

#include <algorithm>
#include <future>
#include <latch>
#include <random>

#include "client/sampler.hpp"
#include "runtime/base/median.hpp"
#include "runtime/serving/checks.hpp"

namespace floret {
namespace {

// As many sessions as a node takes from one peer.
constexpr int most_sessions = 256;

/// When one session's tokens came.
struct Timeline {
  Time first_token;
  Time decoding_from;
  std::vector<Time> later_tokens;
};

std::vector<TokenId> random_prompt(int length, int vocab_size) {
  std::mt19937_64 random(random_id());
  std::uniform_int_distribution<TokenId> any_token(0, vocab_size - 1);
  std::vector<TokenId> ids(length);
  std::ranges::generate(ids, [&] { return any_token(random); });
  return ids;
}

Timeline run_session(LanguageModel& model, InferenceSession& session, const Workload& workload,
                     std::latch& prompts) {
  const auto token_after = [&](std::span<const TokenId> ids) {
    model.send(session, ids);
    return likeliest(model.receive_logits(session, 1).floats());
  };
  TokenId token = 0;
  try {
    token = token_after(random_prompt(workload.prompt_tokens, model.shape().vocab_size));
  } catch (...) {
    prompts.count_down();
    throw;
  }
  Timeline timeline{Clock::now()};
  prompts.arrive_and_wait();
  timeline.decoding_from = Clock::now();
  for (int made = 1; made < workload.new_tokens; ++made) {
    token = token_after({&token, 1});
    timeline.later_tokens.push_back(Clock::now());
  }
  return timeline;
}

Speed summarise(std::span<const Timeline> timelines, Time start, int prompt_tokens) {
  std::vector<double> waits;
  std::vector<double> gaps;
  Time prefilled = start;
  Time end = start;
  for (const Timeline& timeline : timelines) {
    waits.push_back(to_seconds(timeline.first_token - start));
    prefilled = std::max(prefilled, timeline.first_token);
    Time last = timeline.decoding_from;
    for (const Time token : timeline.later_tokens) {
      gaps.push_back(to_seconds(token - std::exchange(last, token)));
    }
    end = std::max(end, last);
  }
  const auto all_prompts = static_cast<double>(std::ssize(timelines) * prompt_tokens);
  Speed speed{median(waits), all_prompts / to_seconds(prefilled - start)};
  if (gaps.empty()) return speed;
  speed.tokens_per_second = static_cast<double>(gaps.size()) / to_seconds(end - prefilled);
  speed.median_gap = median(gaps);
  speed.worst_gap = std::ranges::max(gaps);
  return speed;
}

Speed run_round(LanguageModel& model, const Workload& workload) {
  std::vector<InferenceSession> sessions;
  sessions.reserve(workload.concurrency);
  for (int i = 0; i < workload.concurrency; ++i) {
    sessions.push_back(
        model.open_session({.reserve = workload.prompt_tokens + workload.new_tokens - 1}));
  }

  std::latch prompts(workload.concurrency);
  std::vector<std::future<Timeline>> running;
  running.reserve(sessions.size());
  const Time start = Clock::now();
  for (InferenceSession& session : sessions) {
    running.push_back(std::async(std::launch::async,
                                 [&] { return run_session(model, session, workload, prompts); }));
  }
  std::vector<Timeline> timelines;
  timelines.reserve(running.size());
  for (auto& session : running) timelines.push_back(session.get());

  Speed speed = summarise(timelines, start, workload.prompt_tokens);
  speed.route = sessions.front().route();
  return speed;
}

}  // namespace

void Workload::check() const {
  if (prompt_tokens < 1) refuse("prompt-tokens must be 1 or more, not {}", prompt_tokens);
  if (new_tokens < 1) refuse("new-tokens must be 1 or more, not {}", new_tokens);
  if (rounds < 1) refuse("rounds must be 1 or more, not {}", rounds);
  if (concurrency < 1 || concurrency > most_sessions) {
    refuse("the concurrency must be from 1 to {}, not {}", most_sessions, concurrency);
  }
}

Speed measure_speed(LanguageModel& model, const Workload& workload) {
  workload.check();
  check_context(std::int64_t{workload.prompt_tokens} + workload.new_tokens - 1, model.card());
  // Unmeasured: the head is loaded, and the nodes connect to each other.
  run_round(model, {.prompt_tokens = 1, .new_tokens = std::min(workload.new_tokens, 3)});

  std::vector<Speed> rounds;
  while (std::ssize(rounds) < workload.rounds) rounds.push_back(run_round(model, workload));
  Speed speed = rounds.back();
  for (const auto figure : {&Speed::first_token, &Speed::prefill_tokens_per_second,
                            &Speed::tokens_per_second, &Speed::median_gap, &Speed::worst_gap}) {
    std::vector<double> values(rounds.size());
    std::ranges::transform(rounds, values.begin(), figure);
    speed.*figure = median(values);
  }
  return speed;
}

}  // namespace floret
