#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "runtime/base/units.hpp"

namespace floret {

/// Shows on stderr how many bytes of a long job are done: a bar on a terminal, an occasional log
/// line elsewhere, and nothing for a small job. Safe to use from several threads.
class Progress {
public:
  /// `activity` reads as "downloading gpt2".
  Progress(std::string activity, std::uint64_t total_bytes);
  ~Progress();

  void advance(std::uint64_t bytes);

private:
  void show(Time now);

  std::string activity_;
  std::uint64_t total_;
  bool visible_;
  bool as_bar_;
  Time started_ = Clock::now();

  std::mutex mutex_;
  std::uint64_t done_ = 0;
  Time shown_;
};

}  // namespace floret
