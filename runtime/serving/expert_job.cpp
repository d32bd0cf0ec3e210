#include "runtime/serving/expert_job.hpp"

#include <algorithm>

#include "runtime/serving/checks.hpp"
#include "runtime/wire/chunking.hpp"

namespace floret {
namespace {

Pass pass_of(const Message& request) {
  return request.as<ExpertBackward>() ? Pass::backward : Pass::forward;
}

std::size_t bytes_of(std::vector<TensorHeader> schema, std::int64_t rows) {
  std::size_t bytes = 0;
  for (TensorHeader& tensor : schema) {
    tensor.shape.front() = rows;
    bytes += std::max(byte_count(tensor.dtype, tensor.shape), encoded_size(tensor));
  }
  return bytes;
}

}  // namespace

ExpertJob::ExpertJob(Host& host, const Caller& caller, const Message& request, Time now)
    : Job(host, caller, request.id, pass_of(request), now) {
  const auto* backward = request.as<ExpertBackward>();
  const ExpertUid& uid = backward ? backward->uid : std::get<ExpertForward>(request.body).uid;
  const NodeInfo node = host.info();
  if (!node.expert_schema) fail(Fault::gone, "this node hosts no experts");
  check_online(node);
  const ExpertSchema& schema = *node.expert_schema;
  const auto inputs = backward ? schema.backward_inputs() : schema.inputs;
  const std::int64_t rows = check_tensors(request.tensors, inputs);
  if (rows > node.max_batch_size) {
    refuse("a request of {} rows exceeds the node's max_batch_size ({})", rows,
           node.max_batch_size);
  }
  const std::size_t reply_bytes =
      bytes_of(backward ? schema.backward_outputs() : schema.outputs, rows);
  if (reply_bytes > max_message_bytes) {
    refuse("the reply to {} rows would pass a message's limit of {}", rows,
           format_size(max_message_bytes));
  }
  const auto is_sound = [](const Tensor& tensor) {
    return tensor.dtype() != DType::f32 || is_finite(tensor);
  };
  if (backward && !std::ranges::all_of(request.tensors, is_sound)) {
    refuse("an input or a gradient is not finite, so {} has not learnt from it", to_string(uid));
  }

  hold({}, bytes_of(inputs, rows) + reply_bytes);
  task_.pass = pass_of(request);
  task_.expert = uid;
  task_.input = request.tensors.front();
  task_.further_inputs.assign(request.tensors.begin() + 1, request.tensors.end());
}

bool ExpertJob::resume(Outcome outcome, Time) {
  reply(std::get<Tensors>(std::move(outcome)));
  return true;
}

}  // namespace floret
