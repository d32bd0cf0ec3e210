#pragma once

#include <atomic>
#include <deque>
#include <stop_token>

#include "actors/catalogue.hpp"
#include "kernels/device.hpp"
#include "runtime/adapter/adapter_folder.hpp"
#include "runtime/base/guarded.hpp"
#include "runtime/metrics/node_metrics.hpp"
#include "runtime/placement/block_shares.hpp"
#include "runtime/placement/memory.hpp"
#include "runtime/scheduling/staging.hpp"

namespace floret {

class Expert;
class ExpertKeeper;
class Stock;
struct NodeContext;

struct Pools {
  PoolActor forward;
  PoolActor backward;

  const PoolActor& of(Pass pass) const { return pass == Pass::forward ? forward : backward; }
};

struct HostedBlock {
  Box<const LoadedBlock> loaded;
  Pools pools;
};

struct HostedExpert {
  std::shared_ptr<Expert> module;
  Pools pools;
};

/// The actors of one device. Experts use the first one's for training, but compute on the CPU.
struct Crew {
  DeviceActor device;
  DeviceActor training_device;
  PoolActor inference;
};

/// Who does each job at the moment. Actors look each other up here for every message, so one that
/// was restarted needs no introductions.
struct Roster {
  NodeActor node;
  LookoutActor lookout;
  LoaderActor loader;
  LoaderActor saver;  ///< Another, so that experts' checkpoints do not wait for a block's download.
  AnnouncerActor announcer;
  std::map<int, Crew> crews;  ///< By device.
  std::map<int, SenderActor> senders;
  std::map<int, HostedBlock> blocks;
  std::map<ExpertUid, HostedExpert> experts;
  std::map<PeerId, HandlerActor> handlers;
  std::vector<Model> models;  ///< One for each device, once it is open.
  MemoryPlan plan;
  BlockShares shares;
  std::shared_ptr<Stock> stock;                   ///< The loader's, which outlasts its crash.
  std::map<std::string, AdapterFolder> adapters;  ///< Those to preload, by digest.
  std::shared_ptr<ExpertKeeper> keeper;           ///< The loader's, and then the saver's.
};

/// On each device, each has its own actor and staging.
enum class Work { inference, training };

/// Where one device's actors find their work, and leave the state of its KV cache.
struct Station {
  Station(NodeContext& context, int device);

  Staging& staging(Work work) { return work == Work::inference ? steps : training; }

  Staging steps;
  Staging training;
  std::atomic<std::uint64_t> cache_free = 0;
  std::atomic<std::uint64_t> cache_used = 0;
};

/// What the actors of one node share. All of it is constant or safe to use from any thread.
struct NodeContext {
  /// Takes the node's port.
  explicit NodeContext(NodeConfig settings);
  NodeContext(const NodeContext&) = delete;
  NodeContext& operator=(const NodeContext&) = delete;
  ~NodeContext() { network->transport.stop(); }

  template <class Handle>
  Handle find(Handle Roster::* job) {
    return (*roster.lock()).*job;
  }
  template <class Handle>
  Handle find(int device, Handle Crew::* job) {
    return roster->crews[device].*job;
  }
  int device_of(int block) { return roster->shares.device_of(block); }
  /// On that block's device.
  Model model_for(int block);
  /// Fault::gone for a block that is not loaded.
  HostedBlock block(int index);
  /// Fault::gone for one that is not hosted here.
  HostedExpert expert(const ExpertUid& uid);
  Device::Weights weights(BlockRange blocks);
  /// The status, with the queues' length and the caches' state.
  NodeInfo info();
  NodeReadings readings();
  void note_crash(const std::string& description);
  /// Publishes the status as it stands.
  void announce(std::function<void()> stored = [] {});

  const NodeConfig config;
  const std::vector<ComputeOptions> devices;
  const std::shared_ptr<NodeNetwork> network;
  NodeStatus status;
  NodeMetrics metrics;
  Guarded<Roster> roster;
  Guarded<AdapterShelf> adapter_shelf;
  Guarded<ActivationCache> activation_cache;
  std::deque<Station> stations;  ///< One for each device.
  std::stop_source stopping;
  std::atomic<Ticket> last_ticket = 0;
};

using Context = std::shared_ptr<NodeContext>;

HandlerActor spawn_handler(caf::actor_system& system, const Context& context, const PeerId& peer);
SenderActor spawn_sender(caf::actor_system& system);
PoolActor spawn_pool(caf::actor_system& system, const Context& context, int device, Work work,
                     const std::string& name, int max_batch_size);
DeviceActor spawn_device(caf::actor_system& system, const Context& context, int device, Work work);
BlockActor spawn_block(caf::actor_system& system, const Context& context, int index);
ExpertActor spawn_expert(caf::actor_system& system, const Context& context, const ExpertUid& uid);
AnnouncerActor spawn_announcer(caf::actor_system& system, const Context& context);
LoaderActor spawn_loader(caf::actor_system& system, const Context& context);
LookoutActor spawn_lookout(caf::actor_system& system, const Context& context);

}  // namespace floret
