#include "runtime/serving/peer_adapters.hpp"

#include "runtime/adapter/adapter_key.hpp"
#include "runtime/serving/checks.hpp"

namespace floret {
namespace {

void check_choice(const AdapterChoice& choice, BlockRange blocks) {
  if (choice.keys.empty()) return;
  if (!choice.preloaded.empty()) refuse("a request may name only one adapter");
  if (std::ssize(choice.keys) != blocks.size()) {
    refuse("the adapter has {} keys for {} blocks", choice.keys.size(), blocks.size());
  }
}

std::optional<HeldPart> find_part(Host& host, const PeerId& peer, int block, const Key& key) {
  if (key == Key{}) return HeldPart{};
  return host.adapter_shelf()->find({peer, block, key});
}

}  // namespace

void put_adapter(Host& host, const PeerId& peer, const PutAdapter& request,
                 const std::vector<Tensor>& tensors) {
  if (request.block < 0 || request.block >= max_model_depth)
    refuse("there is no block {}", request.block);
  check_hosted(host.info(), request.model, {request.block, request.block + 1});
  if (tensors.size() != 1) refuse("an adapter's part has one tensor, not {}", tensors.size());
  const AdapterPart part(request.layout, tensors.front());
  if (!is_finite(part.values())) refuse("the adapter's values are not finite");
  host.adapter_shelf()->check_quota(part.values().bytes().size());
  const Key key = key_of(request.block, part);
  HeldPart held = host.pack_adapter(request.block, part);
  host.adapter_shelf()->put({peer, request.block, key}, request.lineage, std::move(held));
}

AdapterGaps find_gaps(Host& host, const PeerId& peer, const FindAdapter& request) {
  check_choice(request.adapter, request.blocks);
  AdapterGaps gaps;
  for (int block = request.blocks.begin; const Key& key : request.adapter.keys) {
    if (!find_part(host, peer, block, key)) gaps.blocks.push_back(block);
    ++block;
  }
  return gaps;
}

std::vector<HeldPart> hold_adapter(Host& host, const PeerId& peer, const AdapterChoice& choice,
                                   BlockRange blocks) {
  check_choice(choice, blocks);
  std::vector<HeldPart> parts;
  if (choice == AdapterChoice{}) return parts;
  for (int block = blocks.begin; block < blocks.end; ++block) {
    const auto part = choice.keys.empty()
                          ? host.preloaded_adapter(choice.preloaded, block)
                          : find_part(host, peer, block, choice.keys[block - blocks.begin]);
    if (!part)
      fail(Fault::busy, "busy: the adapter's part for block {} is not here, or no longer", block);
    parts.push_back(*part);
  }
  return parts;
}

}  // namespace floret
