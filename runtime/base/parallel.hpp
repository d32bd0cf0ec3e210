#pragma once

#include <cstddef>
#include <functional>
#include <stop_token>

namespace floret {

/// Runs `job` for each index below `count`, on up to `threads` threads. The first failure asks
/// the other jobs to stop, as `stop` does, and is thrown once they have.
void run_in_parallel(std::size_t count, std::size_t threads, std::stop_token stop,
                     const std::function<void(std::size_t, std::stop_token)>& job);

}  // namespace floret
