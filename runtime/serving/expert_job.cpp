#include "runtime/serving/expert_job.hpp"

#include <algorithm>

#include "runtime/experts/batch_size.hpp"
#include "runtime/serving/checks.hpp"

namespace floret {
namespace {

Pass pass_of(const Message& request) {
  return request.as<ExpertBackward>() ? Pass::backward : Pass::forward;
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
  const std::int64_t rows =
      check_tensors(request.tensors, backward ? schema.backward_inputs() : schema.inputs);
  if (const int most = most_rows(schema, node.max_batch_size); rows > most) {
    refuse("a request has {} rows, and the node's max_batch_size ({}) and their size allow {}",
           rows, node.max_batch_size, most);
  }
  const auto is_sound = [](const Tensor& tensor) {
    return tensor.dtype() != DType::f32 || is_finite(tensor);
  };
  if (backward && !std::ranges::all_of(request.tensors, is_sound)) {
    refuse("an input or a gradient is not finite, so {} has not learnt from it", to_string(uid));
  }

  hold({}, request.tensors, (backward ? 2 : 1) * rows * row_bytes(schema));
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
