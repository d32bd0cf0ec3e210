#pragma once

#include <mutex>
#include <utility>

namespace floret {

/// A value that can be reached only under its lock. `guarded->field` locks for one expression.
template <class Value>
class Guarded {
public:
  class Access {
  public:
    explicit Access(Guarded& guarded) : lock_(guarded.mutex_), value_(guarded.value_) {}

    Value* operator->() const { return &value_; }
    Value& operator*() const { return value_; }

  private:
    std::lock_guard<std::mutex> lock_;
    Value& value_;
  };

  Guarded() = default;
  explicit Guarded(Value value) : value_(std::move(value)) {}

  Access lock() { return Access(*this); }
  Access operator->() { return Access(*this); }

private:
  std::mutex mutex_;
  Value value_{};
};

}  // namespace floret
