#include "runtime/base/fair_share.hpp"

namespace floret {

FairShare::Verdict FairShare::ask(const Wish& wish, Time now) {
  const int more = wish.places - wish.granted;
  if (more == 0) return Verdict::granted;
  if (next_ && next_->until <= now) next_.reset();
  const bool is_behind = next_ && next_->client != wish.client &&
                         held_by(next_->client) + next_->places <= held_by(wish.client) + more;
  if (more + (is_behind ? next_->places : 0) <= free_) return Verdict::granted;
  if (!is_behind) next_ = {wish.client, wish.places, now + patience};
  return more > free_ ? Verdict::full : Verdict::kept_for_another;
}

FairShare::Verdict FairShare::take(const Wish& wish, Time now) {
  const Verdict verdict = ask(wish, now);
  if (verdict != Verdict::granted) return verdict;
  free_ -= wish.places - wish.granted;
  held_[wish.client] += wish.places - wish.granted;
  if (next_ && next_->client == wish.client && next_->places <= wish.places) next_.reset();
  return verdict;
}

void FairShare::give_back(const std::string& client, int places) {
  free_ += places;
  held_[client] -= places;
  if (held_[client] == 0) held_.erase(client);
}

int FairShare::held_by(const std::string& client) const {
  const auto found = held_.find(client);
  return found == held_.end() ? 0 : found->second;
}

}  // namespace floret
