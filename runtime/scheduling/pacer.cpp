#include "runtime/scheduling/pacer.hpp"

#include <cmath>
#include <set>

namespace floret {
namespace {

using namespace std::chrono_literals;

// A pass with a prompt ends within so many usual passes of a decode step's arrival. A step that
// just misses one goes next and alone, so it takes one more. When more prompts than this wait,
// the pass may take a usual pass's time for each.
constexpr int stretch = 3;
// After so many passes with a prompt, one goes without, to measure the usual pass anew.
constexpr int remeasure_after = 16;
// A slow device still has to open sessions, train and shut down.
constexpr Duration longest_pass = 5s;
constexpr int least_full_slice = 32;
// Each arrival renews a gather's patience, up to this many times its length in all.
constexpr int longest_gather = 2;

bool includes(const Batch& batch, CacheId session) {
  return std::ranges::find(batch, session, &Task::cache) != batch.end();
}

// A peer that has had a slice goes to the back with all its prompts, so another's is next.
void yield_to_other_peers(Batch& waiting, const Batch& pass, Time now) {
  std::set<PeerId> served;
  for (const Task& task : pass) {
    if (task.is_prompt) served.insert(task.owner);
  }
  for (Task& task : waiting) {
    if (task.is_prompt && served.contains(task.owner)) task.rank.arrival = now;
  }
  std::ranges::stable_sort(waiting, {}, &Task::rank);
}

}  // namespace

bool Pacer::Decoder::is_active(Time now) const {
  return !closed.stop_requested() && now - left < std::min<Duration>(1s + 8 * away.least(), 1min);
}

std::optional<Time> Pacer::gather_until(const Batch& waiting, Time now) const {
  int tokens = 0;
  Time latest = free_since_;
  for (const Task& task : waiting) {
    tokens += task.least_tokens();
    latest = std::max(latest, task.rank.arrival);
  }
  const auto enough = static_cast<int>(group_size(waiting, now));
  if (tokens >= max_batch_size_ || std::ranges::count_if(waiting, &Task::is_decode) >= enough) {
    return std::nullopt;
  }
  // Sessions that were joined once save a reading of the weights in every later round. That is
  // worth waiting one pass for, unless the pass is so large that the reading hardly counts.
  const Task& first = waiting.front();
  const Duration patience = std::min(usual_pass_.most(), 2 * quickest_block_ * first.blocks.size());
  const Duration limit = longest_gather * patience;
  const Time until = std::min(latest + patience, std::max(free_since_, first.rank.arrival) + limit);
  if (now >= until) return std::nullopt;

  for (const auto& [session, decoder] : decoders_) {
    const Time due = decoder.left + decoder.away.least();
    if (decoder.away.is_known() && due <= until && now < due + patience && decoder.is_active(now) &&
        decoder.blocks == first.blocks && !includes(waiting, session)) {
      return until;
    }
  }
  return std::nullopt;
}

// Sessions that all went round a chain together would keep only one of its nodes busy. So they go
// in as many groups as fit into a round, but no more than the route has nodes.
double Pacer::group_size(const Batch& waiting, Time now) const {
  const Task& first = waiting.front();
  auto sessions = static_cast<double>(std::ranges::count_if(waiting, &Task::is_decode));
  for (const auto& [session, decoder] : decoders_) {
    sessions +=
        decoder.blocks == first.blocks && decoder.is_active(now) && !includes(waiting, session);
  }
  const auto leader = std::ranges::find_if(waiting, &Task::is_decode);
  const Task& step = leader == waiting.end() ? first : *leader;
  double groups = step.route_nodes;
  if (const auto known = decoders_.find(step.cache);
      known != decoders_.end() && known->second.away.is_known() && usual_pass_.least() > 0s) {
    const double round =
        1 + to_seconds(known->second.away.most()) / to_seconds(usual_pass_.least());
    groups = std::min(groups, std::round(round));
  }
  return sessions / groups;
}

Batch Pacer::start(Batch& waiting, Time now) {
  const auto seats = static_cast<int>(std::ceil(group_size(waiting, now)));
  std::erase_if(decoders_, [](const auto& entry) { return entry.second.closed.stop_requested(); });
  running_ = {.started = now, .blocks = waiting.front().blocks.size()};
  Batch pass;
  const auto move_to_pass = [&](const auto& admit) {
    Batch rest;
    for (Task& task : waiting) (admit(task) ? pass : rest).push_back(std::move(task));
    waiting = std::move(rest);
  };

  move_to_pass([&](const Task& task) {
    if (task.is_prompt) decoders_.erase(task.cache);
    if (task.is_prompt || std::ssize(running_.decoders) == seats) return false;
    board(task, now);
    return true;
  });
  const auto prompts = std::ranges::count_if(waiting, &Task::is_prompt);
  if (prompts == 0) return pass;

  // Or the first of a crowd to decode would hold all the rest to small, wasteful passes.
  const Duration leeway = std::max<std::ptrdiff_t>(prompts - stretch, 0) * usual_pass_.least();
  int room = room_for_prompts((pass.empty() ? now : pass.front().rank.arrival) + leeway, now);
  room = std::min(room, max_batch_size_ - running_.decode_tokens);
  move_to_pass([&](Task& task) {
    if (!task.is_prompt || running_.prompt_tokens >= room) return false;
    task.slice = std::min(task.tokens(), room - running_.prompt_tokens);
    running_.prompt_tokens += task.slice;
    return true;
  });
  yield_to_other_peers(waiting, pass, now);
  return pass;
}

void Pacer::board(const Task& step, Time now) {
  const auto [entry, is_new] =
      decoders_.try_emplace(step.cache, Decoder{step.blocks, step.cancelled, now});
  Decoder& decoder = entry->second;
  if (!is_new) decoder.away.add(std::max<Duration>(step.rank.arrival - decoder.left, 0s));
  decoder.left = now;
  running_.decoders.push_back(step.cache);
  running_.decode_tokens += step.tokens();
}

int Pacer::room_for_prompts(Time first_arrival, Time now) const {
  const auto tokens_within = [&](Duration time, int unmeasured) {
    const Duration token = token_in_block_.most() * running_.blocks;
    return token > 0s ? static_cast<int>(std::clamp<std::int64_t>(time / token, 0, 1 << 20))
                      : unmeasured;
  };
  const auto is_active = [&](const auto& entry) { return entry.second.is_active(now); };
  if (std::ranges::none_of(decoders_, is_active)) {
    return std::clamp(tokens_within(longest_pass, full_slice), least_full_slice, full_slice);
  }
  const bool carries_decoders = !running_.decoders.empty();
  if (carries_decoders && (!usual_pass_.is_known() || passes_with_prompts_ >= remeasure_after)) {
    return 0;
  }
  // Decoders may use fewer blocks than the prompt, whose pass reads all its weights in any case.
  const Duration usual = std::max(usual_pass_.least(), quickest_block_ * running_.blocks);
  const Time deadline = first_arrival + stretch * usual;
  // However late the decoders are, a prompt gets something of every second pass.
  const int least = carries_decoders && passes_with_prompts_ > 0 ? 0 : 1;
  return std::clamp(tokens_within(deadline - now, 0) - running_.decode_tokens, least, full_slice);
}

void Pacer::finish(int tokens, Time now) {
  free_since_ = now;
  for (const CacheId session : running_.decoders) decoders_.at(session).left = now;
  passes_with_prompts_ = running_.prompt_tokens > 0 ? passes_with_prompts_ + 1 : 0;
  // A pass that lost a task to the prefix cache, a cancel or an error measures nothing.
  if (tokens != running_.decode_tokens + running_.prompt_tokens) return;
  const Duration time = now - running_.started;
  const Duration block = time / running_.blocks;
  quickest_block_ = quickest_block_ == 0s ? block : std::min(quickest_block_, block);
  if (running_.prompt_tokens > 0) {
    token_in_block_.add(block / tokens);
  } else {
    usual_pass_.add(time);
  }
}

}  // namespace floret
