#include "runtime/serving/peer_service.hpp"

#include <algorithm>

#include "runtime/base/log.hpp"
#include "runtime/scheduling/pacer.hpp"
#include "runtime/serving/expert_job.hpp"
#include "runtime/serving/peer_adapters.hpp"
#include "runtime/serving/training_job.hpp"

namespace floret {
namespace {

Failure cancelled() { return {Fault::gone, "the request was cancelled"}; }

struct Quota {
  std::size_t jobs = 0;
  std::int64_t size_at_once = 0;
};

// Micro-batches that went side by side would all leave at once, with the next node idle until then,
// and each would hold its blocks' inputs. So only those too small to fill a pass go together.
Quota quota_for(Job::Target target) {
  if (target == Job::Target::blocks) return {PeerService::max_jobs, Pacer::full_slice};
  return {PeerService::max_expert_jobs, PeerService::expert_bytes_at_once};
}

Outcome unless_failed(Outcome outcome) {
  if (const auto* error = std::get_if<Error>(&outcome)) throw Error(*error);
  return outcome;
}

}  // namespace

PeerService::~PeerService() {
  const Failure cause{Fault::gone, "the node stopped, or restarted its handler"};
  for (auto& [id, session] : sessions_) session.tell_owner(cause);
  for (auto& [ticket, job] : jobs_) job->tell_caller(cause);
}

/// False if there is no such session. One whose action throws is ended, and its owner told why.
template <class Action>
bool PeerService::with_session(SessionId id, Action action) {
  const auto found = sessions_.find(id);
  if (found == sessions_.end()) return false;
  try {
    action(found->second);
  } catch (const std::exception& error) {
    log::debug("a session ended: {}", error.what());
    found->second.tell_owner(Failure::of(error));
    sessions_.erase(found);
  }
  return true;
}

void PeerService::receive(const Caller& from, const Message& message, Time now) {
  try {
    dispatch(from, message, now);
  } catch (const std::exception& error) {
    if (message.id != 0) host_.reply(from.connection, {message.id, Failure::of(error)});
  }
}

void PeerService::dispatch(const Caller& from, const Message& message, Time now) {
  if (const auto* next = message.as<Step>()) {
    step(from, *next, message.tensors, now);
  } else if (const auto* alive = message.as<KeepAlive>()) {
    for (const SessionId id : alive->sessions) {
      with_session(id, [&](Session& session) { session.hear(from.connection, now); });
    }
  } else if (const auto* request = message.as<Open>()) {
    open(from.connection, message.id, *request, now);
  } else if (const auto* done = message.as<Close>()) {
    close(done->session);
  } else if (message.as<Forward>() || message.as<Backward>()) {
    add_job(std::make_unique<TrainingJob>(host_, from, message, now), now);
  } else if (message.as<ExpertForward>() || message.as<ExpertBackward>()) {
    add_job(std::make_unique<ExpertJob>(host_, from, message, now), now);
  } else if (message.as<ListExperts>()) {
    host_.reply(from.connection, {message.id, host_.experts()});
  } else if (const auto* find = message.as<FindAdapter>()) {
    host_.reply(from.connection, {message.id, find_gaps(host_, peer_, *find)});
  } else if (const auto* put = message.as<PutAdapter>()) {
    put_adapter(host_, peer_, *put, message.tensors);
    host_.reply(from.connection, {message.id, Result{}});
  } else if (const auto* unwanted = message.as<Cancel>()) {
    cancel(from.connection, unwanted->request, now);
  } else if (message.as<InfoRequest>()) {
    host_.reply(from.connection, {message.id, host_.info()});
  } else if (const auto* dial = message.as<DialBack>()) {
    dial_back(from, message.id, dial->address, now);
  } else {
    refuse("that kind of message is not a request");
  }
}

void PeerService::open(ConnectionId connection, RequestId request, const Open& open, Time now) {
  if (sessions_.size() >= max_sessions) {
    fail(Fault::busy, "busy: one peer may have {} sessions", max_sessions);
  }
  if (!sessions_.try_emplace(open.session, host_, Caller{peer_, connection}, request, open, now)
           .second) {
    refuse("that session is open already");
  }
}

void PeerService::close(SessionId id) {
  auto entry = sessions_.extract(id);
  if (entry && entry.mapped().is_opening()) entry.mapped().tell_owner(cancelled());
}

void PeerService::step(const Caller& from, const Step& step, const std::vector<Tensor>& tensors,
                       Time now) {
  const bool from_owner = from.peer == peer_;
  const bool known = with_session(step.session, [&](Session& session) {
    if (from_owner) session.hear(from.connection, now);
    session.add_step(step, tensors, from_owner, now);
  });
  if (!known && from_owner) {
    host_.reply(from.connection, {0, SessionEnded{step.session, {Fault::gone, "no such session"}}});
  }
}

void PeerService::add_job(std::unique_ptr<Job> job, Time now) {
  const auto is_of_job = [&](const auto& cancel) {
    return job->answers(cancel.first, cancel.second);
  };
  if (std::erase_if(early_cancels_, is_of_job) > 0) {
    job->tell_caller(cancelled());
    return;
  }
  const Job::Target target = job->target();
  const auto is_alike = [&](const auto& entry) { return entry.second->target() == target; };
  if (const std::size_t most = quota_for(target).jobs;
      std::cmp_equal(std::ranges::count_if(jobs_, is_alike), most)) {
    fail(Fault::busy, "busy: one peer may have {} requests under way", most);
  }
  jobs_[host_.new_ticket()] = std::move(job);
  start_due_jobs(target, now);
}

void PeerService::start_job(Ticket ticket, Time now) try {
  jobs_.at(ticket)->start(ticket, now);
} catch (const std::exception& error) {
  jobs_.extract(ticket).mapped()->tell_caller(Failure::of(error));
}

void PeerService::start_due_jobs(Job::Target target, Time now) {
  for (;;) {
    std::int64_t running = 0;
    auto next = jobs_.end();
    for (auto job = jobs_.begin(); job != jobs_.end(); ++job) {
      if (job->second->target() != target) continue;
      if (job->second->has_started()) {
        running += job->second->size();
      } else if (next == jobs_.end() || job->second->rank() < next->second->rank()) {
        next = job;
      }
    }
    if (next == jobs_.end()) return;
    if (running > 0 && running + next->second->size() > quota_for(target).size_at_once) return;
    start_job(next->first, now);
  }
}

void PeerService::end_job(Ticket ticket, Time now) {
  const Job::Target target = jobs_.extract(ticket).mapped()->target();
  start_due_jobs(target, now);
}

void PeerService::cancel(ConnectionId connection, RequestId request, Time now) {
  const auto job = std::ranges::find_if(
      jobs_, [&](const auto& entry) { return entry.second->answers(connection, request); });
  if (job != jobs_.end()) {
    job->second->tell_caller(cancelled());
    end_job(job->first, now);
    return;
  }
  early_cancels_.emplace_back(connection, request);
  if (early_cancels_.size() > max_jobs) early_cancels_.pop_front();
}

void PeerService::dial_back(const Caller& from, RequestId request, const Address& address,
                            Time now) {
  if (now < may_dial_back_at_) {
    fail(Fault::busy, "busy: a peer is dialled back once in {}",
         format_duration(between_dial_backs));
  }
  may_dial_back_at_ = now + between_dial_backs;
  host_.dial_back(from, request, address);
}

void PeerService::finish(Ticket ticket, Outcome outcome, Time now) {
  if (const auto job = jobs_.find(ticket); job != jobs_.end()) {
    try {
      if (!job->second->resume(unless_failed(std::move(outcome)), now)) return;
    } catch (const std::exception& error) {
      job->second->tell_caller(Failure::of(error));
    }
    end_job(ticket, now);
    return;
  }
  const auto waiting =
      std::ranges::find_if(sessions_, [&](const auto& entry) { return entry.second.owns(ticket); });
  if (waiting == sessions_.end()) return;  // Closed or cancelled meanwhile.
  with_session(waiting->first, [&](Session& session) {
    session.resume(ticket, unless_failed(std::move(outcome)), now);
  });
}

void PeerService::expire(Time now) {
  for (auto next = sessions_.begin(); next != sessions_.end();) {
    with_session((next++)->first,
                 [&](const Session& session) { session.check_still_wanted(timeouts_, now); });
  }
}

}  // namespace floret
