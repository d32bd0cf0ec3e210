#include "runtime/serving/training_job.hpp"

#include "runtime/serving/checks.hpp"
#include "runtime/serving/peer_adapters.hpp"
#include "runtime/wire/chunking.hpp"

namespace floret {

TrainingJob::TrainingJob(Host& host, const Caller& caller, const Message& request, Time now)
    : Job(host, caller, request.id, request.as<Backward>() ? Pass::backward : Pass::forward, now) {
  const auto* backward = request.as<Backward>();
  asked_ = backward ? *backward : std::get<Forward>(request.body);
  const NodeInfo node = host.info();
  const ModelCard& model = check_hosted(node, asked_.model, asked_.blocks);
  const std::int64_t tokens = check_lengths(asked_.lengths, model);
  check_batch_size(tokens, node.max_batch_size);
  const std::size_t expected = backward ? 2 : 1;
  if (request.tensors.size() != expected) {
    refuse("expected {} tensors, not {}", expected, request.tensors.size());
  }
  for (const Tensor& tensor : request.tensors) check_hidden(tensor, tokens, model);

  adapter_ = hold_adapter(host, caller.peer, asked_.adapter, asked_.blocks);
  inputs_ = {request.tensors.front()};
  const std::size_t input_bytes = inputs_.front().bytes().size();
  std::size_t adapter_bytes = 0;
  if (backward) {
    gradient_ = request.tensors.back();
    for (const HeldPart& part : adapter_) adapter_bytes += part.values * sizeof(float);
  }
  if (adapter_bytes > 0 && input_bytes + adapter_bytes > max_message_bytes) {
    refuse("the gradients of blocks {} would pass a message's limit of {}; lower the rank",
           to_string(asked_.blocks), format_size(max_message_bytes));
  }
  asked_.keep &= host.activation_cache()->could_hold(input_bytes * asked_.blocks.size());
  const std::size_t copies = backward || asked_.keep ? asked_.blocks.size() : 1;
  hold(asked_.blocks, request.tensors, copies * input_bytes + adapter_bytes);
}

void TrainingJob::begin() {
  if (gradient_) inputs_ = host().activation_cache()->take(peer(), asked_, inputs_.front());
  block_ = asked_.blocks.begin + static_cast<int>(inputs_.size()) - 1;
  submit_next();
}

bool TrainingJob::resume(Outcome outcome, Time now) {
  Tensor output = std::get<Tensor>(std::move(outcome));
  if (pass_ == Pass::backward ? block_ == asked_.blocks.begin : block_ + 1 == asked_.blocks.end) {
    answer(std::move(output), now);
    return true;
  }
  if (pass_ == Pass::backward) {
    gradient_ = std::move(output);
    inputs_.pop_back();
    --block_;
  } else {
    if (!gradient_ && !asked_.keep) inputs_.clear();
    // A share of a batch's output would keep all of that alive.
    inputs_.push_back(asked_.keep ? output.clone() : std::move(output));
    ++block_;
  }
  submit_next();
  return false;
}

void TrainingJob::submit_next() {
  if (gradient_ && block_ + 1 == asked_.blocks.end) pass_ = Pass::backward;
  Task task{.pass = pass_,
            .blocks = {block_, block_ + 1},
            .input = inputs_.back(),
            .lengths = asked_.lengths,
            .output_gradient = gradient_.value_or(Tensor())};
  if (!adapter_.empty()) {
    const HeldPart& part = adapter_[block_ - asked_.blocks.begin];
    task.adapters = {part.packed};
    if (pass_ == Pass::backward) {
      task.adapter_gradient = Tensor(DType::f32, {part.values});
      adapter_gradients_.insert(adapter_gradients_.begin(), task.adapter_gradient);
    }
  }
  submit(std::move(task));
}

void TrainingJob::answer(Tensor output, Time now) {
  Tensors outputs{std::move(output)};
  if (gradient_ && !asked_.adapter.keys.empty())
    outputs.push_back(Tensor::concatenate(adapter_gradients_));
  if (asked_.keep) host().activation_cache()->offer(peer(), asked_, inputs_, now);
  reply(std::move(outputs));
}

}  // namespace floret
