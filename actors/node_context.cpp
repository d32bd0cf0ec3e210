#include "actors/node_context.hpp"

#include <algorithm>

#include "kernels/survey.hpp"
#include "runtime/base/environment.hpp"
#include "runtime/base/version.hpp"

namespace floret {
namespace {

// Behind unbroken backward passes, a forward one still gets a slice this often.
constexpr Duration ageing = std::chrono::milliseconds(250);

NodeInfo first_info(const NodeConfig& config, const NodeNetwork& network) {
  return {.record = {.endpoint = network.endpoint,
                     .sequence = network.state.first_sequence(),
                     .version = std::string(release_version()),
                     .pinned = config.blocks || config.balance_period == Duration::zero()},
          .max_batch_size = config.max_batch_size,
          .name = config.name.value_or(host_name())};
}

Staging staging_for(NodeContext& context, int device, DeviceActor Crew::* job) {
  return {static_cast<std::size_t>(context.config.prefetch_batches), ageing,
          Pacer(context.config.max_batch_size),
          [&context, device, job] { tell(context.find(device, job), msg::run_v); }};
}

/// A session over all of a node's blocks takes the same part of each device's cache, so the
/// fullest one decides.
std::uint64_t cache_to_promise(const MemoryPlan& plan, const std::deque<Station>& stations,
                               std::uint64_t page_bytes) {
  const std::uint64_t all = plan.cache_pages();
  std::uint64_t pages = all;
  for (std::size_t device = 0; device < plan.shares.size(); ++device) {
    const std::uint64_t own = plan.shares[device].cache_pages;
    if (own > 0) pages = std::min(pages, stations[device].cache_free / page_bytes * all / own);
  }
  return pages * page_bytes;
}

}  // namespace

Station::Station(NodeContext& context, int device)
    : steps(staging_for(context, device, &Crew::device)),
      training(staging_for(context, device, &Crew::training_device)) {}

NodeContext::NodeContext(NodeConfig settings)
    : config(std::move(settings)),
      devices(usable_devices(config)),
      network(NodeNetwork::open(config)),
      status(first_info(config, *network)),
      adapter_shelf(AdapterShelf(config.adapter_cache_size)),
      activation_cache(ActivationCache(config.activation_cache_size)) {
  for (int device = 0; device < std::ssize(devices); ++device) stations.emplace_back(*this, device);
}

Model NodeContext::model_for(int block) {
  const auto now = roster.lock();
  return now->models.at(now->shares.device_of(block));
}

HostedBlock NodeContext::block(int index) {
  const auto now = roster.lock();
  const auto found = now->blocks.find(index);
  if (found == now->blocks.end()) fail(Fault::gone, "block {} is not loaded here now", index);
  return found->second;
}

HostedExpert NodeContext::expert(const ExpertUid& uid) {
  const auto now = roster.lock();
  const auto found = now->experts.find(uid);
  if (found == now->experts.end()) fail(Fault::gone, "this node does not host {}", to_string(uid));
  return found->second;
}

Device::Weights NodeContext::weights(BlockRange blocks) {
  Device::Weights all;
  for (int index = blocks.begin; index < blocks.end; ++index)
    all.push_back(block(index).loaded->weights);
  return all;
}

NodeInfo NodeContext::info() {
  NodeInfo now = status.info(Clock::now());
  if (now.page_bytes > 0) now.cache_free = cache_to_promise(roster->plan, stations, now.page_bytes);
  for (const Station& station : stations) {
    now.queued += static_cast<std::uint32_t>(station.steps.queued() + station.training.queued());
    now.cache_used += station.cache_used;
  }
  return now;
}

NodeReadings NodeContext::readings() {
  NodeReadings now{.info = info(), .starts = network->state.starts()};
  now.info.cache_free = 0;  // An operator wants the total.
  for (const Station& station : stations) now.info.cache_free += station.cache_free;
  for (std::size_t i = 0; i < pool_kinds; ++i) {
    const auto kind = static_cast<PoolKind>(i);
    for (const Station& station : stations) {
      now.queued.at(i) += station.steps.queued(kind) + station.training.queued(kind);
    }
  }
  return now;
}

void NodeContext::note_crash(const std::string& description) {
  status.note_error(description);
  metrics.note_crash();
}

void NodeContext::announce(std::function<void()> stored) {
  tell(find(&Roster::announcer), msg::announce_v, box(std::move(stored)));
}

}  // namespace floret
