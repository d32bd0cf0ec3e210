#include "client/shared_ends.hpp"

#include <algorithm>
#include <utility>

namespace floret {

SharedEnds::SharedEnds(const Model& model, const AdapterPart& adapter)
    : ends_(model.load_ends(adapter)), embedder_(model, 0), head_(model, 0) {}

Tensor SharedEnds::embed(std::span<const TokenId> ids, int position) {
  const std::lock_guard lock(embedding_);
  return embedder_.embed(*ends_, ids, position);
}

Tensor SharedEnds::embed(const Tensor& vectors, int position) {
  const std::lock_guard lock(embedding_);
  return embedder_.embed(*ends_, vectors, position);
}

// The first to arrive runs the pass, for itself and for all who come before it starts.
Tensor SharedEnds::logits(const std::function<Tensor()>& await) {
  std::unique_lock lock(mutex_);
  ++expected_;
  lock.unlock();
  Tensor hidden = expect(await);

  lock.lock();
  std::future<Tensor> logits = waiting_.emplace_back(std::move(hidden)).logits.get_future();
  const bool is_first = waiting_.size() == 1;
  if (--expected_ == 0) all_here_.notify_one();
  lock.unlock();
  if (is_first) {
    const std::lock_guard pass(passing_);
    answer(gather());
  }
  return logits.get();
}

Tensor SharedEnds::expect(const std::function<Tensor()>& await) try {
  return await();
} catch (...) {
  const std::lock_guard lock(mutex_);
  --expected_;
  throw;
}

// A node's batch comes back as a burst of replies. Waiting is worth a part of the pass it may save.
std::vector<SharedEnds::Request> SharedEnds::gather() {
  std::unique_lock lock(mutex_);
  for (std::size_t seen = 0; seen < waiting_.size();) {
    seen = waiting_.size();
    if (all_here_.wait_for(lock, fastest_pass_ / 2, [&] { return expected_ == 0; })) break;
  }
  return std::exchange(waiting_, {});
}

void SharedEnds::answer(std::vector<Request> requests) {
  Tensor logits;
  try {
    std::vector<Tensor> parts;
    parts.reserve(requests.size());
    for (const Request& request : requests) parts.push_back(request.hidden);
    const Time start = Clock::now();
    logits = head_.logits(*ends_, Tensor::concatenate(parts));
    const Duration taken = Clock::now() - start;
    fastest_pass_ = fastest_pass_ == Duration::zero() ? taken : std::min(fastest_pass_, taken);
  } catch (...) {
    for (Request& request : requests) request.logits.set_exception(std::current_exception());
    return;
  }
  std::int64_t row = 0;
  for (Request& request : requests) {
    request.logits.set_value(logits.slice(row, row + request.hidden.size(0)));
    row += request.hidden.size(0);
  }
}

}  // namespace floret
