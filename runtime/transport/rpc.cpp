#include "runtime/transport/rpc.hpp"

#include <set>

namespace floret {
namespace {

constexpr std::size_t max_pending_requests = 65'536;
constexpr Duration keep_alive_period = std::chrono::milliseconds(400);

std::optional<SessionId> session_of(const Message& message) {
  if (const auto* done = message.as<StepDone>()) return done->session;
  if (const auto* ended = message.as<SessionEnded>()) return ended->session;
  return std::nullopt;
}

}  // namespace

Transport::Events Rpc::events() {
  return {.on_reply = std::bind_front(&Rpc::on_reply, this),
          .on_loss = std::bind_front(&Rpc::on_loss, this),
          .on_tick = std::bind_front(&Rpc::on_tick, this)};
}

RequestId Rpc::call(const Endpoint& node, Message request, Duration timeout, Answer answer) {
  std::unique_lock lock(mutex_);
  request.id = ++last_request_;
  lock.unlock();
  Parcel parcel(request);
  lock.lock();
  if (requests_.size() >= max_pending_requests) {
    fail(Fault::busy, "busy: {} requests await their replies", requests_.size());
  }
  requests_[request.id] = {node, std::move(answer), Clock::now() + timeout};
  lock.unlock();
  transport_.send(node, std::move(parcel));
  return request.id;
}

std::future<Message> Rpc::call(const Endpoint& node, Message request, Duration timeout) {
  const auto promise = std::make_shared<std::promise<Message>>();
  auto reply = promise->get_future();
  call(node, std::move(request), timeout,
       [promise](Message message) { promise->set_value(std::move(message)); });
  return reply;
}

void Rpc::send(const Endpoint& node, const Message& message) {
  transport_.send(node, Parcel(message));
}

void Rpc::watch_session(const Endpoint& node, SessionId session, Answer listener) {
  const std::lock_guard lock(mutex_);
  sessions_[session] = {node, std::move(listener)};
}

void Rpc::close_session(SessionId session) {
  std::unique_lock lock(mutex_);
  const auto closed = sessions_.extract(session);
  lock.unlock();
  if (closed) send(closed.mapped().node, {0, Close{session}});
}

void Rpc::on_reply(const Endpoint& node, Message message) {
  std::unique_lock lock(mutex_);
  const auto session = session_of(message);
  auto& waiters = session ? sessions_ : requests_;
  const auto waiter = waiters.find(session.value_or(message.id));
  if (waiter == waiters.end() || waiter->second.node != node) return;
  const Answer answer = waiter->second.answer;
  if (!session) waiters.erase(waiter);
  lock.unlock();
  answer(std::move(message));
}

void Rpc::on_loss(const Endpoint& node, const std::string& cause) {
  const Failure failure{Fault::gone, cause};
  std::vector<std::pair<Answer, Message>> news;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(requests_, [&](const auto& entry) {
      const auto& [id, waiter] = entry;
      if (waiter.node == node) news.emplace_back(waiter.answer, Message{id, failure});
      return waiter.node == node;
    });
    // A session stays until it is closed, since a node that is alive still holds its cache.
    for (auto& [id, waiter] : sessions_) {
      if (waiter.node != node || std::exchange(waiter.lost, true)) continue;
      news.emplace_back(waiter.answer, Message{0, SessionEnded{id, failure}});
    }
  }
  for (auto& [answer, message] : news) answer(std::move(message));
}

void Rpc::on_tick(Time now) {
  std::vector<std::pair<Endpoint, RequestId>> overdue;
  std::map<Endpoint, KeepAlive> alive;
  std::set<Endpoint> awaited;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, waiter] : requests_) {
      if (now >= waiter.deadline) overdue.emplace_back(waiter.node, id);
    }
    if (now - kept_alive_ >= keep_alive_period) {
      kept_alive_ = now;
      for (const auto& [id, waiter] : requests_) awaited.insert(waiter.node);
      for (const auto& [id, waiter] : sessions_) {
        if (!waiter.lost) alive[waiter.node].sessions.push_back(id);
      }
    }
  }
  for (const auto& [node, id] : overdue) {
    cancel(node, id);
    on_reply(node, {id, Failure{Fault::internal, "it did not reply in time"}});
  }
  for (auto& [node, sessions] : alive) send(node, {0, std::move(sessions)});
  // The transport closes a link on which nothing is sent, and a slow reply would be lost with it.
  for (const Endpoint& node : awaited) {
    if (!alive.contains(node)) send(node, {0, Ping{}});
  }
}

}  // namespace floret
