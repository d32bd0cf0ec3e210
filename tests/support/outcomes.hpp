#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "runtime/scheduling/completion.hpp"

namespace floret::test {

using Values = std::vector<float>;

inline Values values_of(const Tensor& tensor) {
  return {tensor.floats().begin(), tensor.floats().end()};
}

/// [values, 1].
inline Tensor column(const Values& values) {
  Tensor tensor(DType::f32, {std::ssize(values), 1});
  std::ranges::copy(values, tensor.floats().begin());
  return tensor;
}

/// The caller's end of a Completion, which it must outlive. A second answer spoils the first.
class Awaited {
public:
  Completion completion() {
    return Completion([this](Outcome outcome) {
      const auto* reused = std::get_if<Reused>(&outcome);
      outcomes_.push_back(reused ? reused->output : outcome);
    });
  }

  bool is_pending() const { return outcomes_.empty(); }
  bool succeeded() const { return only<Tensor>() != nullptr; }
  Values values() const { return succeeded() ? values_of(*only<Tensor>()) : Values{}; }

  bool failed(Fault fault, std::string_view naming = {}) const {
    const auto* error = only<Error>();
    return error != nullptr && error->fault() == fault &&
           std::string_view(error->what()).find(naming) != std::string_view::npos;
  }

private:
  template <class Kind>
  const Kind* only() const {
    return outcomes_.size() == 1 ? std::get_if<Kind>(&outcomes_.front()) : nullptr;
  }

  std::vector<Outcome> outcomes_;
};

}  // namespace floret::test
