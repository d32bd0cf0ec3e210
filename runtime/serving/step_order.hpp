#pragma once

#include <map>
#include <optional>

#include "runtime/base/lease.hpp"
#include "runtime/wire/message.hpp"

namespace floret {

/// How many of a session's steps may be on their way to a node at once.
constexpr std::uint32_t max_steps_ahead = 16;

/// Puts a session's steps in order. They may come twice, late, or by different ways.
class StepOrder {
public:
  struct Entry {
    Step step;
    Tensor input;
    Time arrival;
    Lease memory;
  };

  /// Whether it is neither a repeat nor of an epoch that has ended.
  bool is_new(const Step& step) const;
  /// Refuses a step that is too far ahead, and then nothing has changed.
  void add(Entry entry);
  /// The step whose turn it is, if that has come.
  std::optional<Entry> pop();

private:
  std::uint64_t epoch_ = 0;
  std::uint32_t next_ = 0;
  std::map<std::uint32_t, Entry> held_;
};

}  // namespace floret
