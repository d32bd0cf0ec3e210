// probe_bandwidth THREADS prints the best rate, in GB/s, at which so many threads read memory.
#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <exception>
#include <thread>
#include <vector>

#include "kernels/storage/mapping.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/units.hpp"

namespace floret {
namespace {

constexpr std::size_t buffer_bytes = 2UL << 30U;
constexpr std::size_t line_bytes = 64;
constexpr int repeats = 3;

/// A load anywhere in a cache line brings all of it from memory, so the processor's vector width
/// is no limit here. What is fastest differs by machine, so callers try several patterns.
std::uint64_t read_lines(std::span<const std::byte> bytes, std::size_t streams, std::size_t ahead) {
  const std::size_t length = bytes.size() / streams / line_bytes * line_bytes;
  std::uint64_t sum = 0;
  for (std::size_t offset = 0; offset < length; offset += line_bytes) {
    for (std::size_t stream = 0; stream < streams; ++stream) {
      const std::byte* const line = &bytes[stream * length + offset];
      if (ahead > 0) __builtin_prefetch(line + ahead);
      std::uint64_t word = 0;
      std::memcpy(&word, line, sizeof word);
      sum += word;
    }
  }
  return sum;
}

template <class Action>
double seconds_for_shares(std::span<std::byte> buffer, std::size_t threads, Action action) {
  const std::size_t share = buffer.size() / threads / line_bytes * line_bytes;
  const Time start = Clock::now();
  std::vector<std::jthread> workers(threads);
  for (std::size_t i = 0; i < threads; ++i) {
    workers[i] = std::jthread(action, buffer.subspan(i * share, share));
  }
  workers.clear();
  return to_seconds(Clock::now() - start);
}

double best_bytes_per_second(std::size_t threads) {
  const auto memory = reserve_memory(buffer_bytes, PageSize::huge);
  const std::span buffer(memory.get(), buffer_bytes);
  // Pages that were never written would all be one page of zeros, which stays in the cache.
  seconds_for_shares(buffer, threads, [](auto share) { std::ranges::fill(share, std::byte{1}); });

  std::atomic<std::uint64_t> sink = 0;
  double best = 0;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (const std::size_t streams : {1, 2, 4, 8}) {
      for (const std::size_t ahead : {0, 1024}) {
        const auto read = [&](auto share) { sink += read_lines(share, streams, ahead); };
        best = std::max(best, buffer_bytes / seconds_for_shares(buffer, threads, read));
      }
    }
  }
  return best;
}

}  // namespace
}  // namespace floret

int main(int argc, char** argv) {
  try {
    const std::int64_t threads = argc == 2 ? floret::parse_integer(argv[1]) : 0;
    if (threads < 1 || threads > 1024) floret::refuse("usage: probe_bandwidth THREADS (1 to 1024)");
    fmt::print("{:.2f}\n", floret::best_bytes_per_second(threads) / 1e9);
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 2;
  }
}
