#include "runtime/remote/remote_expert.hpp"

#include <thread>

#include "runtime/transport/stoppable.hpp"

namespace floret {
namespace {

Tensors finish(ExpertCalls& calls) {
  auto outcome = calls.next();
  if (!outcome) fail(Fault::internal, "no call to an expert is under way");
  if (outcome->error) throw Error(*outcome->error);
  return std::move(outcome->tensors);
}

}  // namespace

RemoteExpert::RemoteExpert(std::shared_ptr<ExpertDirectory> directory, ExpertUid uid,
                           const std::stop_token& stop)
    : directory_(std::move(directory)),
      uid_(std::move(uid)),
      schema_(await_host(Clock::now() + directory_->swarm().options().timeout, stop).schema) {}

ExpertHost RemoteExpert::await_host(Time deadline, const std::stop_token& stop) const {
  for (;;) {
    check_not_stopped(stop);
    if (auto host = std::move(directory_->find({&uid_, 1}).front())) return std::move(*host);
    if (Clock::now() >= deadline) {
      fail(Fault::gone, "no node serves the expert {}; `floret status` lists those that are served",
           to_string(uid_));
    }
    directory_->swarm().refresh(2 * retry_pause);
    std::this_thread::sleep_for(retry_pause);
  }
}

RemoteExpert::Pass RemoteExpert::forward(Tensors inputs, const std::stop_token& stop) const {
  const Duration timeout = directory_->swarm().options().timeout;
  for (std::optional<Time> deadline;;) {
    ExpertHost host = await_host(deadline.value_or(Clock::now() + timeout), stop);
    ExpertCalls calls(directory_->swarm(), stop);
    calls.forward(host, inputs);
    try {
      Tensors outputs = finish(calls);
      return {std::move(host), std::move(inputs), std::move(outputs)};
    } catch (const Error& error) {
      // Time that the node spent computing was not waiting.
      if (!deadline) deadline = Clock::now() + timeout;
      if (!may_pass(error) || Clock::now() >= *deadline) throw;
    }
    std::this_thread::sleep_for(retry_pause);
  }
}

Tensors RemoteExpert::backward(const Pass& pass, const Tensors& output_gradients,
                               const std::stop_token& stop) const {
  ExpertCalls calls(directory_->swarm(), stop);
  calls.backward(pass.host, pass.inputs, output_gradients);
  return finish(calls);
}

}  // namespace floret
