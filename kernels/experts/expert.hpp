#pragma once

#include <memory>
#include <span>

#include "runtime/experts/expert_options.hpp"
#include "runtime/experts/expert_schema.hpp"
#include "runtime/experts/expert_store.hpp"

namespace floret {

/// A trainable module with its optimizer. Any thread may use it; calls take turns.
/// Tensors follow the schema, and rows are independent of each other.
class Expert {
public:
  virtual ~Expert() = default;

  virtual Tensors forward(std::span<const Tensor> inputs, int threads) = 0;
  /// Takes the inputs and then the outputs' gradients, returns the float32 inputs' gradients, and
  /// takes a step of the optimizer. If it throws, as for a gradient that is not finite, nothing
  /// has changed.
  virtual Tensors backward(std::span<const Tensor> tensors, int threads) = 0;

  /// The optimizer's steps so far. It does not wait for its turn.
  virtual std::uint64_t updates() const = 0;
  /// A copy.
  virtual ExpertState state() = 0;
  /// Refuses the state of another kind of expert.
  virtual void restore(const ExpertState& state) = 0;
};

/// Makes a node's experts.
class ExpertFactory {
public:
  /// Refuses an unknown type, sizes that it cannot have, and a custom module that does not work.
  ExpertFactory(const ExpertOptions& options, int threads);
  ~ExpertFactory();

  /// With no encodings.
  const ExpertSchema& schema() const;
  /// What one expert takes, with its optimizer.
  std::uint64_t bytes_each() const;
  std::shared_ptr<Expert> make(const ExpertUid& uid) const;

private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace floret
