#include "runtime/remote/training_call.hpp"

#include <algorithm>

#include "runtime/transport/stoppable.hpp"

namespace floret {

/// Repeats `use(leg)` with nodes for the start of the span until it gets through.
template <class Use>
void TrainingCall::with_first_leg(const Trace::Span& span, Use use) {
  const Planner planner = [&](std::span<const Peer> peers, const RouteRequest& request) {
    return plan(peers, request, span.node);
  };
  for (;;) {
    const RouteRequest request{.model = model_.digest,
                               .blocks = span.blocks,
                               .weights = trace_.weights,
                               .allow_mixed = swarm_.options().allow_mixed,
                               .adapter = adapter_.preloaded()};
    const Leg leg = recovery_.find_route(request, planner).legs.front();
    try {
      recovery_.while_computing([&] { use(leg); });
      trace_.weights = leg.node.record.arithmetic.weights;
      recovery_.note_progress();
      return;
    } catch (const NodeError& error) {
      recovery_.survive(error);
    }
  }
}

std::optional<Route> TrainingCall::plan(std::span<const Peer> peers, const RouteRequest& request,
                                        const std::optional<Endpoint>& favourite) {
  const auto spread = [&](std::span<const Peer> some, const RouteRequest& wanted) {
    return spread_route(some, wanted, random_);
  };
  for (const Peer& peer : peers) {
    if (peer.info.record.endpoint != favourite || peer.banned) continue;
    if (auto route = spread({&peer, 1}, request)) return route;
  }
  // If no node takes rows this long, one of them will refuse, and name its limit.
  return plan_preferring(peers, request, spread, [&](const Peer& peer) {
    return peer.info.max_batch_size >= std::ranges::max(trace_.lengths);
  });
}

Message TrainingCall::call(const Endpoint& node, Message request) {
  const auto reply = std::make_shared<std::promise<Message>>();
  std::future<Message> awaited = reply->get_future();
  const RequestId id =
      swarm_.rpc().call(node, std::move(request), timeout_,
                        [reply](Message answer) { reply->set_value(std::move(answer)); });
  const std::stop_callback cancel(stop_, [&] { swarm_.rpc().cancel(node, id); });
  Message answer = await_reply(std::move(awaited), stop_);
  check_not_stopped(stop_);  // The node is not to blame for a failure that was asked for.
  return answer;
}

/// Sends whole rows, as many at a time as the node takes. Returns what the node answers: a tensor
/// like the first, and perhaps the adapter's gradient.
template <class Pass>
std::vector<Tensor> TrainingCall::run(const Leg& leg, const std::vector<Tensor>& tensors,
                                      bool keep) {
  adapter_.deliver(swarm_, model_, leg, stop_);
  const AdapterChoice choice = adapter_.choice(leg.blocks);
  std::vector<Tensor> answer(1);
  std::vector<Shape> shapes(1);
  if (std::is_same_v<Pass, Backward> && !choice.keys.empty()) {
    std::int64_t values = 0;
    for (int block = leg.blocks.begin; block < leg.blocks.end; ++block)
      values += adapter_.size(block);
    answer.push_back(Tensor::zeros(shapes.emplace_back(Shape{values})));
  }

  std::vector<Tensor> outputs;
  std::int64_t end = 0;
  for (auto row = trace_.lengths.begin(); row != trace_.lengths.end();) {
    const std::int64_t begin = end;
    Forward pass{model_.digest, leg.blocks, {}, choice, keep};
    do {
      end += pass.lengths.emplace_back(*row++);
    } while (row != trace_.lengths.end() && end - begin + *row <= leg.node.max_batch_size);
    Message request{0, Pass{std::move(pass)}, {}, swarm_.options().compression};
    for (const Tensor& tensor : tensors) request.tensors.push_back(tensor.slice(begin, end));
    shapes.front() = request.tensors.front().shape();
    const Message reply = call(leg.node.record.endpoint, std::move(request));
    check_outputs(leg, reply, shapes);
    outputs.push_back(reply.tensors.front());
    if (answer.size() > 1) answer.back().add(reply.tensors.back());
  }
  answer.front() = Tensor::concatenate(outputs);
  return answer;
}

Trace TrainingCall::forward(BlockRange blocks, const Tensor& input, bool keep) {
  trace_.output = input;
  for (BlockRange rest = blocks; !rest.empty(); rest.begin = trace_.spans.back().blocks.end) {
    with_first_leg({rest}, [&](const Leg& leg) {
      Tensor output = run<Forward>(leg, {trace_.output}, keep).front();
      trace_.spans.push_back(
          {leg.blocks, std::exchange(trace_.output, std::move(output)), leg.node.record.endpoint});
    });
  }
  return trace_;
}

// The last span is either one node's backward, or is split in two by one node's forward.
Gradients TrainingCall::backward(const Tensor& output_gradient) {
  Gradients gradients{output_gradient};
  std::vector<Trace::Span>& spans = trace_.spans;
  while (!spans.empty()) {
    const Trace::Span last = spans.back();
    with_first_leg(last, [&](const Leg& leg) {
      if (leg.blocks != last.blocks) {
        Tensor middle = run<Forward>(leg, {last.input}, true).front();
        spans.back() = {leg.blocks, last.input, leg.node.record.endpoint};
        spans.push_back({{leg.blocks.end, last.blocks.end}, std::move(middle)});
        return;
      }
      const std::vector<Tensor> answer = run<Backward>(leg, {last.input, gradients.input});
      gradients.input = answer.front();
      std::int64_t offset = 0;
      for (int block = leg.blocks.begin; block < leg.blocks.end && answer.size() > 1; ++block) {
        gradients.adapter[block] = answer.back().slice(offset, offset + adapter_.size(block));
        offset += adapter_.size(block);
      }
      spans.pop_back();
    });
  }
  return gradients;
}

}  // namespace floret
