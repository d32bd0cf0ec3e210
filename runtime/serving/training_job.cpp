#include "runtime/serving/training_job.hpp"

#include "runtime/serving/checks.hpp"
#include "runtime/serving/peer_adapters.hpp"
#include "runtime/wire/chunking.hpp"

namespace floret {

TrainingJob::TrainingJob(Host& host, const Caller& caller, const Message& request, Time now)
    : host_(host), caller_(caller), request_(request.id), arrival_(now) {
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

  blocks_in_use_ = host.use(asked_.blocks);
  adapter_ = hold_adapter(host, caller.peer, asked_.adapter, asked_.blocks);
  inputs_ = {request.tensors.front()};
  const std::size_t input_bytes = inputs_.front().bytes().size();
  bytes_ = input_bytes * (backward || asked_.keep ? asked_.blocks.size() + 2 : 2);
  if (!backward) return;

  gradient_ = request.tensors.back();
  std::size_t adapter_bytes = 0;
  for (const HeldPart& part : adapter_) adapter_bytes += part.values * sizeof(float);
  if (input_bytes + adapter_bytes > max_message_bytes) {
    refuse("the gradients of blocks {} would pass a message's limit of {}; lower the rank",
           to_string(asked_.blocks), format_size(max_message_bytes));
  }
  bytes_ += adapter_bytes;
}

void TrainingJob::start(Ticket ticket) {
  ticket_ = ticket;
  if (gradient_) inputs_ = host_.activation_cache()->take(caller_.peer, asked_, inputs_.front());
  block_ = asked_.blocks.begin + static_cast<int>(inputs_.size()) - 1;
  submit_next();
}

bool TrainingJob::resume(Tensor output, Time now) {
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
    inputs_.push_back(std::move(output));
    ++block_;
  }
  submit_next();
  return false;
}

void TrainingJob::submit_next() {
  if (gradient_ && block_ + 1 == asked_.blocks.end) pass_ = Pass::backward;
  // Every slice keeps the request's rank, so an old request finishes before a new one starts.
  Task task{.rank = rank(),
            .pass = pass_,
            .blocks = {block_, block_ + 1},
            .input = inputs_.back(),
            .lengths = asked_.lengths,
            .output_gradient = gradient_.value_or(Tensor()),
            .cancelled = cancel_.get_token()};
  if (!adapter_.empty()) {
    const HeldPart& part = adapter_[block_ - asked_.blocks.begin];
    task.adapters = {part.packed};
    if (pass_ == Pass::backward) {
      task.adapter_gradient = Tensor(DType::f32, {part.values});
      adapter_gradients_.insert(adapter_gradients_.begin(), task.adapter_gradient);
    }
  }
  host_.submit(ticket_, std::move(task));
}

void TrainingJob::answer(Tensor output, Time now) {
  Message reply{request_, Result{}, {std::move(output)}};
  if (gradient_ && !asked_.adapter.keys.empty()) {
    reply.tensors.push_back(Tensor::concatenate(adapter_gradients_));
  }
  if (asked_.keep) host_.activation_cache()->offer(caller_.peer, asked_, inputs_, now);
  host_.reply(caller_.connection, std::move(reply));
}

}  // namespace floret
