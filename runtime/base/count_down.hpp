#pragma once

#include <atomic>
#include <functional>
#include <memory>

namespace floret {

/// A callback that calls `done` the last of so many times. Any thread may call any copy.
inline std::function<void()> count_down(std::size_t calls, std::function<void()> done) {
  return [left = std::make_shared<std::atomic<std::size_t>>(calls), done = std::move(done)] {
    if (--*left == 0) done();
  };
}

}  // namespace floret
