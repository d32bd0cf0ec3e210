#pragma once

#include <algorithm>
#include <map>
#include <optional>

#include "runtime/scheduling/task.hpp"

namespace floret {

/// Decides when a pass of inference steps starts and how much it carries, from the times that it
/// has seen. Sessions that decode share passes, and prompts get what time those can spare.
class Pacer {
public:
  /// Enough to hide the reading of the weights.
  static constexpr int full_slice = 256;

  explicit Pacer(int max_batch_size) : max_batch_size_(max_batch_size) {}

  /// Until when these steps should wait for sessions that are about to come back, if they should.
  std::optional<Time> gather_until(const Batch& waiting, Time now) const;
  /// Takes out the tasks of the next pass, at least one, and sets each prompt's `slice`.
  Batch start(Batch& waiting, Time now);
  /// That pass has computed so many tokens.
  void finish(int tokens, Time now);

private:
  /// The last two measurements, so that one outlier can be passed over.
  class Recent {
  public:
    void add(Duration time) { before_ = std::exchange(last_, time).value_or(time); }
    bool is_known() const { return last_.has_value(); }
    Duration least() const { return std::min(last_.value_or(before_), before_); }
    Duration most() const { return std::max(last_.value_or(before_), before_); }

  private:
    std::optional<Duration> last_;
    Duration before_{};
  };

  /// A session whose last step was a short one.
  struct Decoder {
    BlockRange blocks;
    std::stop_token closed;
    Time left;    // When that step's pass ended.
    Recent away;  // From then to its next step.

    bool is_active(Time now) const;
  };

  struct Running {
    Time started;
    int blocks = 0;
    std::vector<CacheId> decoders;
    int decode_tokens = 0;
    int prompt_tokens = 0;
  };

  double group_size(const Batch& waiting, Time now) const;
  void board(const Task& step, Time now);
  int room_for_prompts(Time first_arrival, Time now) const;

  int max_batch_size_;
  std::map<CacheId, Decoder> decoders_;
  Running running_;
  Time free_since_;
  int passes_with_prompts_ = 0;  // In a row.

  Recent usual_pass_;          // Of decode steps alone.
  Recent token_in_block_;      // In a pass with a prompt.
  Duration quickest_block_{};  // What another pass costs in any case: reading the weights.
};

}  // namespace floret
