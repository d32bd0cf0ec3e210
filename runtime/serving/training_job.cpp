#include "runtime/serving/training_job.hpp"

#include "runtime/serving/checks.hpp"

namespace floret {

TrainingJob::TrainingJob(Host& host, ConnectionId connection, const Message& request, Time now)
    : host_(host), connection_(connection), request_(request.id), arrival_(now) {
  const auto* backward = request.as<Backward>();
  const Forward& pass = backward ? *backward : std::get<Forward>(request.body);
  const NodeInfo node = host.info();
  const ModelCard& model = check_hosted(node, pass.model, pass.blocks);
  std::int64_t tokens = 0;
  for (const int length : pass.lengths) {
    if (length < 1) refuse("a row cannot have {} tokens", length);
    check_context(length, model);
    tokens += length;
  }
  check_batch_size(tokens, node.max_batch_size);
  const std::size_t expected = backward ? 2 : 1;
  if (request.tensors.size() != expected) {
    refuse("expected {} tensors, not {}", expected, request.tensors.size());
  }
  for (const Tensor& tensor : request.tensors) check_hidden(tensor, tokens, model);

  blocks_ = pass.blocks;
  blocks_in_use_ = host.use(blocks_);
  block_ = blocks_.begin;
  lengths_ = pass.lengths;
  inputs_ = {request.tensors.front()};
  if (backward) gradient_ = request.tensors.back();
  bytes_ = inputs_.front().bytes().size() * (backward ? blocks_.size() + 2 : 2);
}

void TrainingJob::start(Ticket ticket) {
  ticket_ = ticket;
  submit_next();
}

bool TrainingJob::resume(Tensor output) {
  if (pass_ == Pass::backward ? block_ == blocks_.begin : block_ + 1 == blocks_.end) {
    host_.reply(connection_, {request_, Result{}, {std::move(output)}});
    return true;
  }
  if (pass_ == Pass::backward) {
    gradient_ = std::move(output);
    inputs_.pop_back();
    --block_;
  } else {
    if (!gradient_) inputs_.clear();
    inputs_.push_back(std::move(output));
    ++block_;
  }
  submit_next();
  return false;
}

void TrainingJob::submit_next() {
  if (gradient_ && block_ + 1 == blocks_.end) pass_ = Pass::backward;
  // Every slice keeps the request's arrival, so an old request finishes before a new one starts.
  host_.submit(ticket_, {.rank = {training_priority, arrival_},
                         .pass = pass_,
                         .blocks = {block_, block_ + 1},
                         .input = inputs_.back(),
                         .lengths = lengths_,
                         .output_gradient = gradient_.value_or(Tensor()),
                         .cancelled = cancel_.get_token()});
}

}  // namespace floret
