#include "runtime/remote/pipeline.hpp"

#include <algorithm>

#include "runtime/remote/recovery.hpp"
#include "runtime/serving/step_order.hpp"
#include "runtime/transport/stoppable.hpp"

namespace floret {
namespace {

// A hand-over can be lost with its connection. A needless copy costs little: the node drops it.
constexpr Duration relay_after = std::chrono::seconds(1);
constexpr Duration read_copies_within = stop_check_period;
// Enough for the drafts that one slow link can hold.
constexpr std::size_t least_window = 4;
// While the first chunk and the last one cross the chain, some of its nodes are idle.
constexpr int chunks_for_each_hop = 16;
// A shorter one would no longer hide the reading of the weights.
constexpr int shortest_chunk = 2 * page_tokens;

}  // namespace

Pipeline::Pipeline(std::vector<NodeSession*> chain, Inbox& inbox, Step first, int longest_chunk,
                   Duration hung_after)
    : chain_(std::move(chain)),
      inbox_(inbox),
      next_(std::move(first)),
      longest_chunk_(longest_chunk),
      hung_after_(hung_after) {
  for (const NodeSession* session : chain_) {
    longest_chunk_ = std::min(longest_chunk_, session->leg().node.max_batch_size);
  }
}

void Pipeline::push(RaggedInput input) {
  const int chunk_tokens = chunk_tokens_for(input.hidden.size(0));
  while (!input.empty()) unsent_.push_back(input.take(chunk_tokens));
  fill_window();
}

Pipeline::Passed Pipeline::pop(const std::stop_token& stop) {
  check_not_stopped(stop);
  for (const NodeSession* session : chain_) session->check_alive();
  Flight& oldest = flights_.front();
  while (oldest.awaited() < chain_.size()) {
    await_news();
    check_not_stopped(stop);
  }
  Passed passed{std::move(oldest.step.rows), std::move(oldest.boundaries)};
  passed.reused = passed.rows.front().count;
  passed.took.reserve(chain_.size());
  for (const auto& reply : oldest.replies) {
    if (!reply) continue;
    const StepDone& done = *reply->message.as<StepDone>();
    passed.took.push_back(done.took);
    passed.reused = static_cast<int>(std::min<std::int64_t>(passed.reused, done.reused));
    passed.round = reply->at - oldest.launched;
  }
  flights_.pop_front();
  fill_window();
  return passed;
}

int Pipeline::chunk_tokens_for(std::int64_t tokens) const {
  const auto hops = std::ssize(chain_) - 1;
  if (hops == 0) return longest_chunk_;
  const auto share = static_cast<int>(tokens / (hops * chunks_for_each_hop));
  return std::min(longest_chunk_, std::max(pages_for(share) * page_tokens, shortest_chunk));
}

void Pipeline::fill_window() {
  const auto window = std::clamp<std::size_t>(chain_.size() + 1, least_window, max_steps_ahead);
  for (; !unsent_.empty() && flights_.size() < window; unsent_.pop_front()) {
    launch(std::move(unsent_.front()));
  }
}

void Pipeline::launch(RaggedInput chunk) {
  Flight& flight = flights_.emplace_back(next_, std::vector{std::move(chunk.hidden)});
  flight.step.rows = std::move(chunk.rows);
  flight.replies.resize(chain_.size());
  ++next_.sequence;
  next_.reorder.clear();
  send(flight);
}

void Pipeline::send(Flight& flight) {
  Step step = flight.step;
  for (const NodeSession* later : std::span(chain_).subspan(flight.awaited() + 1)) {
    step.onward.push_back({later->node(), later->id()});
  }
  chain_[flight.awaited()]->send(std::move(step), flight.boundaries.back());
  flight.relay_at = Time::max();
}

bool Pipeline::Flight::is_overtaken() const {
  return std::ranges::any_of(std::span(replies).subspan(awaited()),
                             [](const auto& reply) { return reply.has_value(); });
}

void Pipeline::await_news() {
  Time wake = progressed_ + hung_after_;
  for (const Flight& flight : flights_) wake = std::min(wake, flight.relay_at);
  // Waking for every node's copy would take a core from the next node, if that is on this machine.
  const bool copies_can_wait = std::ranges::none_of(flights_, &Flight::is_overtaken);
  if (auto arrival =
          inbox_.pop(std::min(wake, Clock::now() + read_copies_within), copies_can_wait)) {
    accept(std::move(*arrival));
    return;
  }
  const Time now = Clock::now();
  if (now - progressed_ >= hung_after_) {
    throw NodeError(chain_[flights_.front().awaited()]->leg(),
                    {Fault::internal, "it took no step for " + format_duration(hung_after_)});
  }
  for (Flight& flight : flights_) {
    if (now >= flight.relay_at) send(flight);
  }
}

void Pipeline::accept(Inbox::Arrival arrival) {
  const auto* done = arrival.message.as<StepDone>();
  if (done == nullptr) {
    for (const NodeSession* session : chain_) session->check_alive();
    return;
  }
  const auto from = std::ranges::find(chain_, done->session, &NodeSession::id);
  const std::uint32_t place = done->sequence - flights_.front().step.sequence;
  if (from == chain_.end() || done->epoch != next_.epoch || place >= flights_.size()) return;
  (*from)->is_leaving = done->leaving;
  flights_[place].replies[from - chain_.begin()] = std::move(arrival);
  advance(flights_[place]);
}

// Replies are judged in the chain's order, so that garbage is blamed on the node that made it.
void Pipeline::advance(Flight& flight) {
  std::optional<bool> handed_on;
  while (flight.awaited() < chain_.size()) {
    const auto& reply = flight.replies[flight.awaited()];
    if (!reply) break;
    const Message& done = reply->message;
    check_outputs(chain_[flight.awaited()]->leg(), done, {&flight.boundaries.front().shape(), 1});
    flight.boundaries.push_back(done.tensors.front());
    handed_on = done.as<StepDone>()->handed_on;
  }
  if (!handed_on) return;
  progressed_ = Clock::now();
  flight.relay_at = Time::max();
  if (flight.awaited() == chain_.size()) return;
  if (*handed_on) {
    flight.relay_at = progressed_ + relay_after;
  } else {
    send(flight);
  }
}

}  // namespace floret
