#pragma once

#include <memory>
#include <mutex>

#include "apps/api/api_error.hpp"

namespace floret::api {

/// Bounds the answers that are made at once. Any thread may use it.
class Admission {
public:
  /// They are given back when the last copy goes.
  using Places = std::shared_ptr<void>;

  explicit Admission(int places) : places_(places), free_(places) {}

  bool is_idle() const {
    const std::lock_guard lock(mutex_);
    return free_ == places_;
  }

  /// A 429 if none is free.
  void check() const {
    const std::lock_guard lock(mutex_);
    if (free_ == 0) throw full();
  }

  /// A 429 unless that many are free, and a 400 if they never can be.
  Places take(int count, int held_already = 0) {
    if (held_already + count > places_) {
      reject("n", "asks for {} answers in all, and this server makes {} at once",
             held_already + count, places_);
    }
    std::unique_lock lock(mutex_);
    if (count > free_) throw full();
    free_ -= count;
    lock.unlock();
    return {this, [count](Admission* self) {
              const std::lock_guard giving_back(self->mutex_);
              self->free_ += count;
            }};
  }

private:
  ApiError full() const {
    return ApiError::of(Error(
        Fault::busy, fmt::format("the server is full: it makes {} answers at once", places_)));
  }

  int places_;
  mutable std::mutex mutex_;
  int free_;
};

}  // namespace floret::api
