#include "runtime/remote/expert_calls.hpp"

#include <algorithm>

#include "runtime/base/log.hpp"
#include "runtime/serving/checks.hpp"
#include "runtime/transport/stoppable.hpp"

namespace floret {
namespace {

// Well below what a node allows one peer, which may have several threads.
constexpr std::size_t max_requests_at_a_node = 256;
constexpr std::size_t max_bytes_at_a_node = 256U << 20U;

std::size_t bytes_per_row(std::span<const TensorHeader> headers) {
  std::size_t bytes = 0;
  for (TensorHeader header : headers) {
    header.shape.at(0) = 1;
    bytes += std::min(byte_count(header.dtype, header.shape), max_bytes_at_a_node);
  }
  return bytes;
}

Encoding encoding_of(std::span<const TensorHeader> headers) {
  const auto floats = std::ranges::find(headers, DType::f32, &TensorHeader::dtype);
  return floats == headers.end() ? Encoding::none : floats->encoding;
}

std::optional<Failure> fault_in(const Message& reply, std::span<const TensorHeader> expected,
                                std::int64_t rows) {
  if (const auto* failure = reply.as<Failure>()) return *failure;
  const auto fits = [&](const Tensor& tensor, TensorHeader header) {
    header.shape.at(0) = rows;
    return tensor.dtype() == DType::f32 && tensor.shape() == header.shape;
  };
  if (reply.as<Result>() == nullptr || !std::ranges::equal(reply.tensors, expected, fits))
    return Failure{Fault::internal, "its reply does not fit its schema"};
  if (!std::ranges::all_of(reply.tensors, is_finite))
    return Failure{Fault::internal,
                   "its reply is not finite: the input is to blame, or it has diverged"};
  return std::nullopt;
}

Tensors join(const std::vector<Tensors>& parts) {
  Tensors whole;
  for (std::size_t i = 0; i < parts.front().size(); ++i) {
    Tensors pieces;
    for (const Tensors& part : parts) pieces.push_back(part[i]);
    whole.push_back(Tensor::concatenate(pieces));
  }
  return whole;
}

}  // namespace

struct ExpertCalls::Inbox {
  std::mutex mutex;
  std::condition_variable_any filled;
  std::deque<std::pair<Endpoint, Message>> replies;
};

ExpertCalls::ExpertCalls(Swarm& swarm, std::stop_token stop)
    : swarm_(swarm), stop_(std::move(stop)), inbox_(std::make_shared<Inbox>()) {}

ExpertCalls::~ExpertCalls() {
  try {
    for (const auto& [node, lane] : lanes_) {
      for (const auto& [request, part] : lane.sent) swarm_.rpc().cancel(node, request);
    }
  } catch (const std::exception& error) {
    log::debug("cannot cancel a call to an expert: {}", error.what());
  }
}

std::size_t ExpertCalls::forward(const ExpertHost& host, const Tensors& inputs) {
  return start(host, ExpertForward{host.uid}, inputs, host.schema.inputs, host.schema.outputs);
}

std::size_t ExpertCalls::backward(const ExpertHost& host, Tensors inputs,
                                  const Tensors& output_gradients) {
  inputs.insert(inputs.end(), output_gradients.begin(), output_gradients.end());
  return start(host, ExpertBackward{{host.uid}}, inputs, host.schema.backward_inputs(),
               host.schema.backward_outputs());
}

std::size_t ExpertCalls::start(const ExpertHost& host, const Body& body, const Tensors& tensors,
                               std::span<const TensorHeader> taken,
                               std::vector<TensorHeader> given) {
  const std::int64_t rows = check_tensors(tensors, taken);
  const std::size_t row_bytes = std::max(bytes_per_row(taken), bytes_per_row(given));
  const std::int64_t stride = std::clamp<std::int64_t>(
      static_cast<std::int64_t>(max_bytes_at_a_node / row_bytes), 1, host.max_batch_size);
  Call& call = calls_[started_] = {host.uid, host.node, std::move(given)};
  for (std::int64_t begin = 0; begin < rows; begin += stride) {
    const std::int64_t count = std::min(stride, rows - begin);
    Message request{0, body, {}, encoding_of(taken)};
    for (const Tensor& tensor : tensors)
      request.tensors.push_back(tensor.slice(begin, begin + count));
    lanes_[host.node].waiting.emplace_back(
        Part{started_, call.unanswered++, count, count * row_bytes}, std::move(request));
  }
  call.parts.resize(call.unanswered);
  send_waiting(host.node);
  return started_++;
}

void ExpertCalls::send_waiting(const Endpoint& node) {
  Lane& lane = lanes_[node];
  const auto deliver = [inbox = inbox_, node](Message reply) {
    const std::lock_guard lock(inbox->mutex);
    inbox->replies.emplace_back(node, std::move(reply));
    inbox->filled.notify_one();
  };
  while (!lane.waiting.empty() && lane.sent.size() < max_requests_at_a_node &&
         lane.bytes_sent < max_bytes_at_a_node) {
    auto [part, request] = std::move(lane.waiting.front());
    lane.waiting.pop_front();
    if (!calls_.contains(part.call)) continue;  // Another of its parts has failed.
    const Duration timeout = swarm_.options().request_timeout;
    lane.sent.emplace(swarm_.rpc().call(node, std::move(request), timeout, deliver), part);
    lane.bytes_sent += part.bytes;
  }
}

std::optional<ExpertCalls::Outcome> ExpertCalls::next(Time deadline) {
  while (!calls_.empty()) {
    std::unique_lock lock(inbox_->mutex);
    inbox_->filled.wait_until(lock, stop_, deadline, [&] { return !inbox_->replies.empty(); });
    check_not_stopped(stop_);
    if (inbox_->replies.empty()) break;
    auto [node, reply] = std::move(inbox_->replies.front());
    inbox_->replies.pop_front();
    lock.unlock();
    Lane& lane = lanes_.at(node);
    const Part part = lane.sent.at(reply.id);
    lane.sent.erase(reply.id);
    lane.bytes_sent -= part.bytes;
    auto outcome = take(part, std::move(reply));
    send_waiting(node);
    if (outcome) return outcome;
  }
  return std::nullopt;
}

std::optional<ExpertCalls::Outcome> ExpertCalls::take(const Part& part, Message reply) {
  const auto found = calls_.find(part.call);
  if (found == calls_.end()) return std::nullopt;
  Call& call = found->second;
  Outcome outcome{part.call};
  if (const auto failure = fault_in(reply, call.expected, part.rows)) {
    if (failure->fault == Fault::gone) swarm_.doubt(call.node);
    outcome.error.emplace(failure->fault,
                          fmt::format("the expert {} at {}: {}", to_string(call.uid),
                                      to_string(call.node.address), failure->message));
  } else {
    call.parts[part.index] = std::move(reply.tensors);
    if (--call.unanswered > 0) return std::nullopt;
    outcome.tensors = join(call.parts);
  }
  calls_.erase(found);
  return outcome;
}

}  // namespace floret
