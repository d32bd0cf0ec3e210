#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "runtime/base/units.hpp"

namespace floret {

/// How long a batch waits for its experts. Each sample needs some answers of its own, and once all
/// have those, the stragglers get only the grace.
class Quorum {
public:
  Quorum(std::vector<int> needs, Time now, Time deadline, std::optional<Duration> grace)
      : lacking_(std::move(needs)), deadline_(deadline), grace_(grace) {
    note_answer({}, now);
  }

  /// One expert has answered for these samples.
  void note_answer(std::span<const std::size_t> samples, Time now) {
    for (const std::size_t sample : samples) --lacking_.at(sample);
    if (grace_ && samples_short() == 0) deadline_ = std::min(deadline_, now + *grace_);
  }

  Time deadline() const { return deadline_; }
  std::ptrdiff_t samples_short() const {
    return std::ranges::count_if(lacking_, [](int lack) { return lack > 0; });
  }

private:
  std::vector<int> lacking_;
  Time deadline_;
  std::optional<Duration> grace_;
};

}  // namespace floret
