#pragma once

#include <functional>
#include <utility>
#include <variant>

#include "runtime/base/error.hpp"
#include "runtime/base/tensor.hpp"

namespace floret {

/// An output that the prefix cache had, so that it cost no pass.
struct Reused {
  Tensor output;
};

/// A block has one output, and an expert any number.
using Outcome = std::variant<Tensor, Tensors, Reused, Error>;

/// A promise to report exactly one outcome. If its holder dies, it reports that, so nobody hangs.
class Completion {
public:
  Completion() = default;
  explicit Completion(std::function<void(Outcome)> report) : report_(std::move(report)) {}
  Completion(Completion&& other) noexcept : report_(std::exchange(other.report_, nullptr)) {}
  Completion& operator=(Completion&& other) noexcept {
    std::swap(report_, other.report_);
    return *this;
  }
  ~Completion() {
    if (report_)
      (*this)(Error(Fault::gone, "the node dropped this work while it restarted a part"));
  }

  void operator()(Outcome outcome) {
    if (const auto report = std::exchange(report_, nullptr)) report(std::move(outcome));
  }

private:
  std::function<void(Outcome)> report_;
};

}  // namespace floret
