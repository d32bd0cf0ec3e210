#pragma once

#include "client/language_model.hpp"

namespace floret {

struct Workload {
  int prompt_tokens = 256;
  int new_tokens = 64;
  int concurrency = 1;
  int rounds = 3;

  void check() const;
};

/// Medians over the rounds. Times are in seconds, and rates are totals over all sessions.
struct Speed {
  double first_token = 0;
  double prefill_tokens_per_second = 0;
  /// After the first token. It is 0 if there is no other, and so are the gaps.
  double tokens_per_second = 0;
  double median_gap = 0;
  double worst_gap = 0;
  std::vector<Leg> route;
};

/// In each round all sessions take a fresh random prompt, wait for each other, and then decode
/// greedily. Nothing is guessed ahead or found in a cache.
Speed measure_speed(LanguageModel& model, const Workload& workload);

}  // namespace floret
