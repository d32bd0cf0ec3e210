#include "kernels/threads/thread_pool.hpp"

#include <algorithm>
#include <latch>
#include <optional>

#include <doctest/doctest.h>

namespace floret {
namespace {

TEST_CASE("every task runs once, whether workers spin or sleep between jobs") {
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    int wrong = 0;
    for (int job = 0; job < 4000; ++job) {
      std::optional<ThreadPool::Pass> pass;
      if (job % 3 != 0) pass.emplace(pool);
      std::vector<int> runs(job % 40);
      pool.run(job % 40, [&](int index, int) { ++runs[index]; });
      wrong += std::ranges::any_of(runs, [](int count) { return count != 1; });
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("every worker wakes for a job, under a number of its own") {
  ThreadPool pool(4);
  for (int job = 0; job < 50; ++job) {
    std::latch all_running(4);
    std::vector<int> tasks(4);
    pool.run(4, [&](int, int thread) {
      ++tasks[thread];
      all_running.arrive_and_wait();
    });
    CHECK(tasks == std::vector{1, 1, 1, 1});
  }
}

}  // namespace
}  // namespace floret
