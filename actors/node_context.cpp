#include "actors/node_context.hpp"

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

Staging staging_for(NodeContext& context, DeviceActor Roster::* device) {
  return {static_cast<std::size_t>(context.config.prefetch_batches), ageing,
          Pacer(context.config.max_batch_size),
          [&context, device] { tell(context.find(device), msg::run_v); }};
}

}  // namespace

NodeContext::NodeContext(NodeConfig settings)
    : config(std::move(settings)),
      devices(usable_devices(config)),
      network(NodeNetwork::open(config)),
      status(first_info(config, *network)),
      adapter_shelf(AdapterShelf(config.adapter_cache_size)),
      activation_cache(ActivationCache(config.activation_cache_size)),
      steps(staging_for(*this, &Roster::device)),
      training(staging_for(*this, &Roster::training_device)) {}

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

NodeInfo NodeContext::info() const {
  NodeInfo now = status.info(Clock::now());
  now.queued = static_cast<std::uint32_t>(steps.queued() + training.queued());
  return now;
}

NodeReadings NodeContext::readings() const {
  NodeReadings now{.info = info(), .starts = network->state.starts()};
  for (std::size_t i = 0; i < pool_kinds; ++i) {
    const auto kind = static_cast<PoolKind>(i);
    now.queued.at(i) = steps.queued(kind) + training.queued(kind);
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
