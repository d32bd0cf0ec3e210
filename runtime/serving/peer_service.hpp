#pragma once

#include <deque>
#include <map>

#include "runtime/serving/job.hpp"
#include "runtime/serving/session.hpp"

namespace floret {

/// All that one peer has asked of a node, over any of its connections, and its quotas.
class PeerService {
public:
  static constexpr std::size_t max_sessions = 256;
  static constexpr std::size_t max_jobs = 64;
  /// A mixture sends one to each expert that its batch uses.
  static constexpr std::size_t max_expert_jobs = 1024;
  /// Further requests to experts wait for their peer's own, and not in front of others'.
  static constexpr std::int64_t expert_bytes_at_once = 128 << 20;
  static constexpr Duration between_dial_backs = std::chrono::seconds(1);

  PeerService(Host& host, const PeerId& peer, SessionTimeouts timeouts)
      : host_(host), peer_(peer), timeouts_(timeouts) {}
  PeerService(const PeerService&) = delete;
  PeerService& operator=(const PeerService&) = delete;
  /// Tells everyone who still waits.
  ~PeerService();

  /// From the peer itself, or a step of one of its sessions from another node.
  void receive(const Caller& from, const Message& message, Time now);
  void finish(Ticket ticket, Outcome outcome, Time now);
  /// Ends the sessions whose time is up.
  void expire(Time now);

  std::size_t sessions() const { return sessions_.size(); }
  std::size_t jobs() const { return jobs_.size(); }

private:
  void dispatch(const Caller& from, const Message& message, Time now);
  void open(ConnectionId connection, RequestId request, const Open& open, Time now);
  void close(SessionId id);
  void step(const Caller& from, const Step& step, const std::vector<Tensor>& tensors, Time now);
  void add_job(std::unique_ptr<Job> job, Time now);
  void start_job(Ticket ticket, Time now);
  void start_due_jobs(Job::Target target, Time now);
  void end_job(Ticket ticket, Time now);
  void cancel(ConnectionId connection, RequestId request, Time now);
  void dial_back(const Caller& from, RequestId request, const Address& address, Time now);
  template <class Action>
  bool with_session(SessionId id, Action action);

  Host& host_;
  PeerId peer_;
  SessionTimeouts timeouts_;
  std::map<SessionId, Session> sessions_;
  std::map<Ticket, std::unique_ptr<Job>> jobs_;
  // A cancel is urgent and small, so it can arrive before its request.
  std::deque<std::pair<ConnectionId, RequestId>> early_cancels_;
  Time may_dial_back_at_;
};

}  // namespace floret
