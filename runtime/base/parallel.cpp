#include "runtime/base/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

namespace floret {

void run_in_parallel(std::size_t count, std::size_t threads, std::stop_token stop,
                     const std::function<void(std::size_t, std::stop_token)>& job) {
  std::stop_source abandon;
  const std::stop_callback forward(stop, [&] { abandon.request_stop(); });
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      for (std::size_t i = next++; i < count && !failed; i = next++) job(i, abandon.get_token());
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
      abandon.request_stop();
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (std::size_t i = 1; i < std::min(count, threads); ++i) helpers.emplace_back(work);
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace floret
