#include "actors/expert_loading.hpp"

#include <algorithm>

#include "kernels/experts/expert_keeper.hpp"

namespace floret {

Uids open_experts(NodeContext& context) {
  const NodeConfig& config = context.config;
  std::shared_ptr<ExpertKeeper> keeper = context.find(&Roster::keeper);
  if (!keeper) {
    keeper = std::make_shared<ExpertKeeper>(config.experts, config.compute.threads);
    context.roster->keeper = keeper;
  }
  check_expert_memory(config, expert_bytes(context), free_memory());
  ExpertSchema schema = keeper->factory().schema();
  for (auto* tensors : {&schema.inputs, &schema.outputs}) {
    for (TensorHeader& tensor : *tensors) tensor = with_encoding(tensor, config.compression);
  }
  context.status.update([&](NodeInfo& info) { info.expert_schema = schema; });
  return keeper->saved();
}

void load_experts(NodeContext& context, const Uids& uids) {
  const std::shared_ptr<ExpertKeeper> keeper = context.find(&Roster::keeper);
  // Wrong settings must show on the saved experts, before new ones are saved beside them.
  std::vector<ExpertUid> in_order(uids.begin(), uids.end());
  std::ranges::partition(
      in_order, [saved = keeper->saved()](const ExpertUid& uid) { return saved.contains(uid); });
  for (const ExpertUid& uid : in_order) {
    if (context.stopping.stop_requested()) break;
    const std::shared_ptr<Expert> module = keeper->load(uid);
    context.roster->experts[uid].module = module;
  }
}

void save_expert(NodeContext& context, const ExpertUid& uid) {
  context.find(&Roster::keeper)->save(uid);
}

std::uint64_t expert_bytes(NodeContext& context) {
  const std::shared_ptr<ExpertKeeper> keeper = context.find(&Roster::keeper);
  if (!keeper) return 0;
  const ExpertFactory& factory = keeper->factory();
  return memory_needed(context.config, factory.schema(), factory.bytes_each());
}

}  // namespace floret
