#pragma once

#include <memory>
#include <optional>

#include "runtime/remote/swarm.hpp"

namespace floret {

/// The blocks' share of an adapter, as a route needs it. Cheap to copy; any thread may use it.
class RemoteAdapter {
public:
  /// Adapts nothing.
  RemoteAdapter() = default;
  /// A part for each of the model's blocks, whose values must not change while this is in use.
  /// Versions of one `lineage` replace each other on the nodes.
  explicit RemoteAdapter(std::vector<AdapterPart> blocks, std::uint64_t lineage = random_id());
  explicit RemoteAdapter(NamedAdapter preloaded) : preloaded_(std::move(preloaded)) {}

  const std::optional<NamedAdapter>& preloaded() const { return preloaded_; }
  /// Of the client's own part for a block.
  std::int64_t size(int block) const;
  AdapterChoice choice(BlockRange blocks) const;
  /// Sends the leg's node the parts that it lacks for the leg's blocks. Throws NodeError.
  void deliver(Swarm& swarm, const ModelCard& model, const Leg& leg,
               const std::stop_token& stop = {}) const;

private:
  struct OwnParts;

  std::optional<NamedAdapter> preloaded_;
  std::shared_ptr<OwnParts> own_;
};

/// Refuses a name that the model's nodes have not preloaded, or have for different adapters.
NamedAdapter find_preloaded(Swarm& swarm, const ModelCard& model, std::string_view name);

}  // namespace floret
