#include "runtime/remote/node_session.hpp"

#include <algorithm>

#include "runtime/remote/recovery.hpp"
#include "runtime/serving/step_order.hpp"
#include "runtime/transport/stoppable.hpp"

namespace floret {
namespace {

constexpr std::size_t max_unread = 4096;
// Those of an epoch that has just ended may still come.
constexpr int max_unread_of_one_node = 2 * max_steps_ahead;
// A node opens sessions between batches, and one of those can be long.
constexpr Duration time_to_open = std::chrono::minutes(2);

}  // namespace

void Inbox::push(Message message) {
  // Without its output, it is taken for the wrong answer that it is.
  if (bytes_in(message.tensors) > largest_reply_) message.tensors.clear();
  const auto is_from_same_node = [fresh = message.as<StepDone>()](const Arrival& earlier) {
    const auto* done = earlier.message.as<StepDone>();
    return fresh && done && done->session == fresh->session;
  };
  std::unique_lock lock(mutex_);
  if (std::ranges::count_if(messages_, is_from_same_node) >= max_unread_of_one_node) {
    messages_.erase(std::ranges::find_if(messages_, is_from_same_node));
  }
  if (messages_.size() >= max_unread) messages_.pop_front();
  const auto* done =
      messages_.emplace_back(std::move(message), Clock::now()).message.as<StepDone>();
  if (copies_can_wait_ && done && done->handed_on) return;
  lock.unlock();
  arrived_.notify_one();
}

std::optional<Inbox::Arrival> Inbox::pop(Time deadline, bool copies_can_wait) {
  std::unique_lock lock(mutex_);
  copies_can_wait_ = copies_can_wait;
  if (!arrived_.wait_until(lock, deadline, [&] { return !messages_.empty(); })) return std::nullopt;
  Arrival oldest = std::move(messages_.front());
  messages_.pop_front();
  return oldest;
}

NodeSession::NodeSession(std::shared_ptr<Swarm> swarm, Leg leg, Open request,
                         std::shared_ptr<Inbox> inbox)
    : swarm_(std::move(swarm)), leg_(std::move(leg)) {
  swarm_->rpc().watch_session(node(), id_,
                              [ending = ending_, inbox = std::move(inbox)](Message message) {
                                if (const auto* ended = message.as<SessionEnded>()) {
                                  const std::lock_guard lock(ending->mutex);
                                  if (!ending->cause) ending->cause = ended->cause;
                                }
                                inbox->push(std::move(message));
                              });
  request.session = id_;
  request.blocks = leg_.blocks;
  const Duration timeout = request.wait + time_to_open;
  opened_ = swarm_->rpc().call(node(), {0, std::move(request)}, timeout);
}

void NodeSession::await_open(const std::stop_token& stop) {
  const Message reply = await_reply(std::move(opened_), stop);
  if (const auto* failure = reply.as<Failure>()) throw NodeError(leg_, *failure);
}

void NodeSession::check_alive() const {
  const std::lock_guard lock(ending_->mutex);
  if (const auto& cause = ending_->cause) throw NodeError(leg_, *cause);
}

void NodeSession::send(Step step, const Tensor& input) {
  step.session = id_;
  swarm_->rpc().send(node(), {0, std::move(step), {input}, input_encoding});
}

}  // namespace floret
