#pragma once

#include "runtime/serving/host.hpp"

// How a node takes in a peer's adapters, and finds those that its requests name.
namespace floret {

void put_adapter(Host& host, const PeerId& peer, const PutAdapter& request,
                 const std::vector<Tensor>& tensors);
AdapterGaps find_gaps(Host& host, const PeerId& peer, const FindAdapter& request);

/// One for each block, or none without an adapter. Fault::busy if one has left the shelf, since
/// the caller can send it again.
std::vector<HeldPart> hold_adapter(Host& host, const PeerId& peer, const AdapterChoice& choice,
                                   BlockRange blocks);

}  // namespace floret
