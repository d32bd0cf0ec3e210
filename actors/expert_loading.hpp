#pragma once

#include "actors/node_context.hpp"

/// What a loader does for a node's experts. It may wait for the disk.
namespace floret {

/// Readies their module and checkpoint_dir, and says which are saved there.
Uids open_experts(NodeContext& context);
void load_experts(NodeContext& context, const Uids& uids);
void save_expert(NodeContext& context, const ExpertUid& uid);
/// The memory that they need, or 0 until they are open.
std::uint64_t expert_bytes(NodeContext& context);

}  // namespace floret
