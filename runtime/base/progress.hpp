#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "runtime/base/units.hpp"

namespace floret {

/// Shows on stderr how far a job is: a bar on a terminal, and an occasional log line elsewhere.
class ProgressBar {
public:
  /// `activity` reads as "downloading gpt2".
  explicit ProgressBar(std::string activity);
  ~ProgressBar();

  /// Passes over an update that follows the last too soon, unless the job is done.
  void show(double fraction, const std::string& figures);
  /// Makes way for a log line.
  void erase();

private:
  std::string activity_;
  bool as_bar_;
  bool drawn_ = false;
  std::optional<Time> shown_;
};

/// Shows how many bytes of a long job are done, and nothing for a small job. Safe to use from
/// several threads.
class Progress {
public:
  Progress(std::string activity, std::uint64_t total_bytes);

  void advance(std::uint64_t bytes);

private:
  void show();

  std::uint64_t total_;
  bool visible_;
  Time started_ = Clock::now();

  std::mutex mutex_;
  std::uint64_t done_ = 0;
  ProgressBar bar_;
};

}  // namespace floret
