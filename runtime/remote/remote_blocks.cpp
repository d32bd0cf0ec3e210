#include "runtime/remote/remote_blocks.hpp"

#include <algorithm>

#include "runtime/serving/checks.hpp"

namespace floret {
namespace {

/// Of the rows of a tensor [rows, tokens, hidden].
std::vector<int> lengths_of(const Tensor& tensor, const ModelCard& model) {
  if (tensor.shape().size() != 3 || tensor.size(2) != model.hidden_size || tensor.bytes().empty()) {
    refuse("expected a tensor [rows, tokens, {}], not {}", model.hidden_size,
           to_string(tensor.shape()));
  }
  check_context(tensor.size(1), model);
  std::vector<int> lengths(tensor.size(0), static_cast<int>(tensor.size(1)));
  return lengths;
}

Tensor flattened(const Tensor& rows) {
  return rows.reshape({rows.size(0) * rows.size(1), rows.size(2)});
}

void check_input(std::span<const int> lengths, const Tensor& input, const ModelCard& model) {
  if (lengths.empty()) refuse("a pass needs at least one row");
  check_hidden(input, check_lengths(lengths, model), model);
  if (!is_finite(input)) refuse("the input is not finite");
}

void check_gradient(const Tensor& gradient, const Shape& shape) {
  if (gradient.shape() != shape || !is_finite(gradient)) {
    refuse("the gradient must be finite, and shaped {} as the input is", to_string(shape));
  }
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

RemoteBlocks::RemoteBlocks(std::shared_ptr<Swarm> swarm, ModelCard model, BlockRange blocks,
                           RemoteAdapter adapter)
    : swarm_(std::move(swarm)),
      model_(std::move(model)),
      blocks_(blocks),
      adapter_(std::move(adapter)) {
  check_range(blocks, model_);
}

std::vector<Leg> RemoteBlocks::fastest_legs(const std::stop_token& stop) const {
  const RouteRequest request{.model = model_.digest,
                             .blocks = blocks_,
                             .weights = pass_options_.weights,
                             .allow_mixed = swarm_->options().allow_mixed,
                             .adapter = adapter_.preloaded()};
  return Recovery(*swarm_, model_, stop).find_route(request, fastest_route).legs;
}

Tensor RemoteBlocks::forward(const Tensor& input) const {
  const std::vector<int> lengths = lengths_of(input, model_);
  return forward(lengths, flattened(input)).reshape(input.shape());
}

Tensor RemoteBlocks::backward(const Tensor& input, const Tensor& output_gradient) const {
  Trace untraced{lengths_of(input, model_), {{blocks_, flattened(input)}}, pass_options_.weights};
  check_input(untraced.lengths, flattened(input), model_);
  check_gradient(output_gradient, input.shape());
  return backward(std::move(untraced), flattened(output_gradient)).input.reshape(input.shape());
}

Tensor RemoteBlocks::forward(std::span<const int> lengths, const Tensor& input) const {
  return go_forward(lengths, input, false).output;
}

Trace RemoteBlocks::trace(std::span<const int> lengths, const Tensor& input) const {
  return go_forward(lengths, input, true);
}

Trace RemoteBlocks::go_forward(std::span<const int> lengths, const Tensor& input, bool keep) const {
  check_input(lengths, input, model_);
  Trace start{.lengths = {lengths.begin(), lengths.end()}, .weights = pass_options_.weights};
  return TrainingCall(*swarm_, model_, adapter_, std::move(start), pass_options_)
      .forward(blocks_, input, keep);
}

Gradients RemoteBlocks::backward(Trace trace, const Tensor& output_gradient) const {
  if (trace.spans.empty()) refuse("the trace is of no forward pass");
  check_gradient(output_gradient, trace.spans.front().input.shape());
  return TrainingCall(*swarm_, model_, adapter_, std::move(trace), pass_options_)
      .backward(output_gradient);
}

InferenceSession RemoteBlocks::open_session(SessionOptions options) const {
  return {swarm_, model_, blocks_, std::move(options), adapter_};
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
