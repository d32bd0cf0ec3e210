#include "runtime/transport/admission.hpp"

#include <algorithm>
#include <map>
#include <mutex>

namespace floret {
namespace {

constexpr std::size_t largest_free_request = 64U << 10U;
// Even an empty request takes some memory, and this also bounds their number.
constexpr std::size_t least_charge = 16U << 10U;

}  // namespace

struct Admission::Queues {
  std::size_t handlers = 0;
  std::function<void()> on_room;
  std::mutex mutex;
  std::map<PeerId, std::size_t> lengths;

  void shorten(const PeerId& peer) {
    const std::lock_guard lock(mutex);
    if (--lengths.at(peer) > 0) return;
    lengths.erase(peer);
    if (lengths.size() + 1 == handlers) on_room();
  }
};

Admission::Admission(int handlers, RequestMemory memory, std::function<void()> on_room)
    : memory_(std::move(memory)), queues_(std::make_shared<Queues>(handlers, std::move(on_room))) {}

std::size_t Admission::idle_handlers() const {
  const std::lock_guard lock(queues_->mutex);
  return queues_->handlers - std::min(queues_->handlers, queues_->lengths.size());
}

Lease Admission::admit(const PeerId& peer, std::size_t bytes) const {
  const std::lock_guard lock(queues_->mutex);
  const auto queue = queues_->lengths.find(peer);
  const bool is_short = queue == queues_->lengths.end() || queue->second < free_requests;
  Lease charge;
  if (!is_short || bytes > largest_free_request) {
    charge = memory_.claim(peer, std::max(bytes, least_charge));
  }
  ++queues_->lengths[peer];
  return {queues_.get(),
          [queues = queues_, peer, charge = std::move(charge)](void*) { queues->shorten(peer); }};
}

}  // namespace floret
