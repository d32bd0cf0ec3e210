#pragma once

#include "runtime/remote/recovery.hpp"
#include "runtime/remote/remote_adapter.hpp"

namespace floret {

/// The way that some rows went forward, which their backward pass retraces.
struct Trace {
  struct Span {
    BlockRange blocks;
    Tensor input;
    std::optional<Endpoint> node;  ///< It may have kept its blocks' inputs.
  };

  std::vector<int> lengths;
  std::vector<Span> spans;
  std::optional<std::string> weights;
  Tensor output;
};

struct Gradients {
  Tensor input;
  /// By block, for the values of the client's own adapter.
  std::map<int, Tensor> adapter;
};

struct PassOptions {
  /// The one weight type to use, unless the swarm's options allow a mix.
  std::optional<std::string> weights;
  /// How many calls the client keeps under way. Each may have to wait for all the others.
  int calls_at_once = 1;
  /// Ends the call as `gone`, and cancels its work.
  std::stop_token stop;
};

/// One forward or backward call: it picks a node for each leg, and another when that one fails.
class TrainingCall {
public:
  /// The trace has the rows' lengths, and the weight type to keep to, if there is one yet.
  TrainingCall(Swarm& swarm, const ModelCard& model, const RemoteAdapter& adapter, Trace trace,
               const PassOptions& options)
      : swarm_(swarm),
        model_(model),
        adapter_(adapter),
        trace_(std::move(trace)),
        timeout_(swarm.options().request_timeout * options.calls_at_once),
        stop_(options.stop),
        recovery_(swarm, model, options.stop) {}

  /// With `keep`, the nodes are told that a backward pass will follow.
  Trace forward(BlockRange blocks, const Tensor& input, bool keep);
  Gradients backward(const Tensor& output_gradient);

private:
  template <class Use>
  void with_first_leg(const Trace::Span& span, Use use);
  std::optional<Route> plan(std::span<const Peer> peers, const RouteRequest& request,
                            const std::optional<Endpoint>& favourite);
  Message call(const Endpoint& node, Message request);
  template <class Pass>
  std::vector<Tensor> run(const Leg& leg, const std::vector<Tensor>& tensors, bool keep = false);

  Swarm& swarm_;
  const ModelCard& model_;
  const RemoteAdapter& adapter_;
  Trace trace_;
  Duration timeout_;
  std::stop_token stop_;
  Recovery recovery_;
  std::mt19937_64 random_{random_id()};
};

}  // namespace floret
