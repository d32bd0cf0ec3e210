#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "runtime/scheduling/task.hpp"
#include "runtime/wire/message.hpp"

namespace floret {

/// What is read off a node when its metrics are asked for, and so costs nothing in between.
struct NodeReadings {
  NodeInfo info;
  std::array<std::size_t, pool_kinds> queued{};
  std::uint64_t starts = 1;
};

/// One node's counts. Any thread may use it.
class NodeMetrics {
public:
  NodeMetrics();
  ~NodeMetrics();

  /// A device has taken these tasks.
  void note_waits(const Batch& batch, Time now);
  /// `onward` of its tokens came from another device, and are in the total already.
  void note_batch(PoolKind kind, int tokens, Duration computing, int onward = 0);
  /// A peer was told of a failure.
  void note_error(Fault fault) { ++errors_.at(static_cast<std::size_t>(fault)); }
  void note_crash() { ++crashes_; }

  /// In Prometheus's text format.
  std::string text(const NodeReadings& readings) const;

private:
  struct Histograms;

  std::unique_ptr<std::array<Histograms, pool_kinds>> pools_;
  std::array<std::atomic<std::uint64_t>, pool_kinds> tokens_{};
  std::array<std::atomic<std::uint64_t>, 4> errors_{};
  std::atomic<std::uint64_t> crashes_ = 0;
};

}  // namespace floret
