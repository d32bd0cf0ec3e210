// probe_bandwidth THREADS prints the best rate, in GB/s, at which so many threads read memory.
#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <exception>
#include <iostream>

#include "kernels/storage/mapping.hpp"
#include "kernels/threads/thread_pool.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/units.hpp"

namespace floret {
namespace {

constexpr int chunks = 1024;
constexpr std::size_t chunk_bytes = 2U << 20U;
constexpr std::size_t line_bytes = 64;
constexpr int repeats = 3;

/// A load anywhere in a cache line brings all of it from memory, so the processor's vector width
/// is no limit here. What is fastest differs by machine, so callers try several patterns.
std::uint64_t read_lines(std::span<const std::byte> bytes, std::size_t streams, std::size_t ahead) {
  // Streams a power of two apart would compete for cache sets, so each starts further into its
  // part.
  const std::size_t length = bytes.size() / streams;
  std::uint64_t sum = 0;
  for (std::size_t offset = 0; offset < length; offset += line_bytes) {
    for (std::size_t stream = 0; stream < streams; ++stream) {
      const std::byte* const line =
          &bytes[stream * length + ((offset + stream * 17 * line_bytes) & (length - 1))];
      if (ahead > 0) __builtin_prefetch(line + ahead);
      std::uint64_t word = 0;
      std::memcpy(&word, line, sizeof word);
      sum += word;
    }
  }
  return sum;
}

double best_bytes_per_second(int threads) {
  const auto memory = reserve_memory(chunks * chunk_bytes, PageSize::huge);
  const auto chunk = [&](int index) {
    return std::span(memory.get() + index * chunk_bytes, chunk_bytes);
  };
  ThreadPool pool(threads);
  // Pages that were never written would all be one page of zeros, which stays in the cache.
  pool.run(chunks, [&](int index, int) { std::ranges::fill(chunk(index), std::byte{1}); });

  std::atomic<std::uint64_t> sink = 0;
  Duration best = Duration::max();
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (const std::size_t streams : {1, 2, 4, 8}) {
      for (const std::size_t ahead : {0, 512}) {
        const Time start = Clock::now();
        pool.run(chunks, [&](int index, int) { sink += read_lines(chunk(index), streams, ahead); });
        best = std::min(best, Clock::now() - start);
      }
    }
  }
  return chunks * chunk_bytes / to_seconds(best);
}

}  // namespace
}  // namespace floret

int main(int argc, char** argv) {
  try {
    const std::int64_t threads = argc == 2 ? floret::parse_integer(argv[1]) : 0;
    if (threads < 1 || threads > 1024) floret::refuse("usage: probe_bandwidth THREADS (1 to 1024)");
    fmt::print("{:.2f}\n", floret::best_bytes_per_second(static_cast<int>(threads)) / 1e9);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
