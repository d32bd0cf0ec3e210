#include "runtime/remote/remote_blocks.hpp"

#include <algorithm>

#include "runtime/serving/checks.hpp"

namespace floret {
namespace {

/// One forward or backward call: it picks a node for each leg, and another when that one fails.
class TrainingCall {
public:
  TrainingCall(Swarm& swarm, const ModelCard& model, std::int64_t row_tokens)
      : swarm_(swarm), model_(model), row_tokens_(row_tokens), recovery_(swarm, model) {}

  /// Repeats `use(leg)` with nodes for the start of `blocks` until it gets through.
  template <class Use>
  void with_first_leg(BlockRange blocks, Use use) {
    const Planner spread = [&](std::span<const Peer> peers, const RouteRequest& request) {
      return spread_route(peers, request, random_);
    };
    // If no node takes rows this long, one of them will refuse, and name its limit.
    const Planner plan = [&](std::span<const Peer> peers, const RouteRequest& request) {
      return plan_preferring(peers, request, spread, [&](const Peer& peer) {
        return peer.info.max_batch_size >= row_tokens_;
      });
    };
    for (;;) {
      const RouteRequest request{model_.digest, blocks, weights_, swarm_.options().allow_mixed};
      const Leg leg = recovery_.find_route(request, plan).legs.front();
      try {
        recovery_.while_computing([&] { use(leg); });
        weights_ = leg.node.record.arithmetic.weights;
        recovery_.note_progress();
        return;
      } catch (const NodeError& error) {
        recovery_.survive(error);
      }
    }
  }

  /// Sends whole rows, as many at a time as the node takes.
  template <class Pass>
  Tensor run(const Leg& leg, const std::vector<Tensor>& tensors) {
    const Shape& shape = tensors.front().shape();
    const std::int64_t rows_at_once = std::max<std::int64_t>(leg.node.max_batch_size / shape[1], 1);
    std::vector<Tensor> outputs;
    for (std::int64_t row = 0; row < shape[0]; row += rows_at_once) {
      const std::int64_t rows = std::min(rows_at_once, shape[0] - row);
      const Shape flat{rows * shape[1], shape[2]};
      const std::vector<int> lengths(rows, static_cast<int>(shape[1]));
      Message request{0, Pass{Forward{model_.digest, leg.blocks, lengths}}};
      request.encoding = swarm_.options().compression;
      for (const Tensor& tensor : tensors) {
        request.tensors.push_back(tensor.slice(row, row + rows).reshape(flat));
      }
      auto reply = swarm_.rpc().call(leg.node.record.endpoint, std::move(request),
                                     swarm_.options().request_timeout);
      outputs.push_back(checked_output(leg, reply.get(), flat));
    }
    return Tensor::concatenate(outputs).reshape(shape);
  }

private:
  Swarm& swarm_;
  const ModelCard& model_;
  std::int64_t row_tokens_;
  Recovery recovery_;
  std::optional<std::string> weights_;
  std::mt19937_64 random_{random_id()};
};

void check_batch(const Tensor& tensor, const ModelCard& model) {
  if (tensor.shape().size() != 3 || tensor.size(2) != model.hidden_size || tensor.bytes().empty()) {
    refuse("expected a tensor [rows, tokens, {}], not {}", model.hidden_size,
           to_string(tensor.shape()));
  }
  check_context(tensor.size(1), model);
  if (!is_finite(tensor)) refuse("the input is not finite");
}

struct BlockName {
  std::string model;
  std::int64_t index = 0;
};

BlockName parse_uid(std::string_view uid) {
  const std::size_t dot = uid.rfind('.');
  if (dot == std::string_view::npos) refuse("'{}' is not a block's uid, DIGEST.INDEX", uid);
  return {std::string(uid.substr(0, dot)), parse_integer(uid.substr(dot + 1))};
}

const ModelCard* find_holder(std::span<const Peer> peers, const BlockName& name, Duration lasting) {
  for (const Peer& peer : peers) {
    const NodeRecord& record = peer.info.record;
    if (record.model && record.serves(name.model) && peer.info.record_lasts >= lasting &&
        name.index >= record.blocks.begin && name.index < record.blocks.end) {
      return &*record.model;
    }
  }
  return nullptr;
}

}  // namespace

RemoteBlocks::RemoteBlocks(std::shared_ptr<Swarm> swarm, ModelCard model, BlockRange blocks)
    : swarm_(std::move(swarm)), model_(std::move(model)), blocks_(blocks) {
  check_range(blocks, model_);
}

std::vector<Leg> RemoteBlocks::fastest_legs() const {
  const RouteRequest request{model_.digest, blocks_, std::nullopt, swarm_->options().allow_mixed};
  return Recovery(*swarm_, model_).find_route(request, fastest_route).legs;
}

Tensor RemoteBlocks::forward(const Tensor& input) const {
  check_batch(input, model_);
  TrainingCall call(*swarm_, model_, input.size(1));
  Tensor hidden = input;
  for (BlockRange rest = blocks_; !rest.empty();) {
    call.with_first_leg(rest, [&](const Leg& leg) {
      hidden = call.run<Forward>(leg, {hidden});
      rest.begin = leg.blocks.end;
    });
  }
  return hidden;
}

Tensor RemoteBlocks::backward(const Tensor& input, const Tensor& output_gradient) const {
  check_batch(input, model_);
  if (output_gradient.shape() != input.shape() || !is_finite(output_gradient)) {
    refuse("the gradient must be finite, and shaped {} as the input is", to_string(input.shape()));
  }
  struct Span {
    BlockRange blocks;
    Tensor input;
  };
  // The last span is either one node's backward, or is split in two by one node's forward.
  std::vector<Span> spans{{blocks_, input}};
  Tensor gradient = output_gradient;
  TrainingCall call(*swarm_, model_, input.size(1));
  while (!spans.empty()) {
    const Span last = spans.back();
    call.with_first_leg(last.blocks, [&](const Leg& leg) {
      if (leg.blocks == last.blocks) {
        gradient = call.run<Backward>(leg, {last.input, gradient});
        spans.pop_back();
      } else {
        Tensor middle = call.run<Forward>(leg, {last.input});
        spans.back().blocks = leg.blocks;
        spans.push_back({{leg.blocks.end, last.blocks.end}, std::move(middle)});
      }
    });
  }
  return gradient;
}

InferenceSession RemoteBlocks::open_session(SessionOptions options) const {
  return {swarm_, model_, blocks_, std::move(options)};
}

std::string block_uid(std::string_view model_digest, int block) {
  return fmt::format("{}.{}", model_digest, block);
}

std::vector<std::optional<RemoteBlocks>> find_blocks(const std::shared_ptr<Swarm>& swarm,
                                                     const std::vector<std::string>& uids,
                                                     Duration lasting) {
  std::vector<BlockName> names;
  std::ranges::transform(uids, std::back_inserter(names), parse_uid);
  const std::vector<Peer> peers = swarm->survey([&](std::span<const Peer> found) {
    return std::ranges::all_of(names,
                               [&](auto& name) { return find_holder(found, name, lasting); });
  });
  std::vector<std::optional<RemoteBlocks>> blocks(names.size());
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (const ModelCard* model = find_holder(peers, names[i], lasting)) {
      const int index = static_cast<int>(names[i].index);
      blocks[i].emplace(swarm, *model, BlockRange{index, index + 1});
    }
  }
  return blocks;
}

std::future<std::vector<std::optional<RemoteBlocks>>> find_blocks_async(
    std::shared_ptr<Swarm> swarm, std::vector<std::string> uids, Duration lasting) {
  return std::async(std::launch::async, find_blocks, std::move(swarm), std::move(uids), lasting);
}

}  // namespace floret
