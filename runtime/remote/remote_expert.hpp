#pragma once

#include "runtime/remote/expert_calls.hpp"

namespace floret {

/// One expert of the swarm, on plain tensors. Any thread may use it. For many calls at once, see
/// ExpertCalls.
class RemoteExpert {
public:
  /// A forward pass, with all that its backward pass needs.
  struct Pass {
    ExpertHost host;
    Tensors inputs;
    Tensors outputs;
  };

  /// Waits up to the swarm's timeout for a node that serves it.
  RemoteExpert(std::shared_ptr<ExpertDirectory> directory, ExpertUid uid,
               const std::stop_token& stop = {});

  const ExpertUid& uid() const { return uid_; }
  const ExpertSchema& schema() const { return schema_; }

  /// While the node is busy or gone, it tries again for up to the swarm's timeout.
  Pass forward(Tensors inputs, const std::stop_token& stop = {}) const;
  /// Trains the expert on the node that did the forward pass, and so is tried only once. Returns a
  /// gradient for each float32 input.
  Tensors backward(const Pass& pass, const Tensors& output_gradients,
                   const std::stop_token& stop = {}) const;

private:
  ExpertHost await_host(Time deadline, const std::stop_token& stop) const;

  std::shared_ptr<ExpertDirectory> directory_;
  ExpertUid uid_;
  ExpertSchema schema_;
};

}  // namespace floret
