// A host that waits for its GPU in the middle of a pass leaves it idle.
#include "tests/gpu/on_gpu.hpp"

namespace floret::test {
namespace {

/// An upload that blocks, or is not pinned, would be a wait of another kind.
template <class Pass>
void check_downloads(int count, Pass pass) {
  simulated::gpu(0).take_activity();
  pass();
  simulated::Activity activity = simulated::gpu(0).take_activity();
  CHECK(activity.operators_since_wait == 0);
  CHECK(activity.waits["download"] == count);
  activity.waits.erase("download");
  for (const auto& wait : activity.waits) FAIL_CHECK("it waited for: " << wait.first);
}

void check_passes(Loaded& loaded, const BlockAdapters& adapter, int downloads) {
  std::vector rows{loaded.open_row(64), loaded.open_row(64), loaded.open_row(64)};
  rows[1].adapters = adapter;
  for (const std::array counts : {std::array{45, 2, 2}, {1, 1, 1}, {1, 9, 1}}) {
    check_downloads(downloads, [&] { step_on(loaded, rows, counts); });
  }
  check_downloads(downloads, [&] {
    loaded.engine.forward(loaded.blocks, tokens_for(loaded, 50), std::array{45, 5}, adapter);
  });
}

BlockAdapters adapter_without_experts(const Model& model) {
  BlockAdapters parts;
  for (int block = 0; block < model.shape().num_blocks; ++block) {
    AdapterLayout layout = random_part(model, block, 4, 1).layout();
    std::erase_if(layout.low_ranks, [](const LowRank& low) {
      return low.layer.find(".experts.") != std::string::npos;
    });
    parts.push_back(
        model.pack_adapter(block, {layout, random_tensor({layout.size()}, 1, 0.1F)}).packed);
  }
  return parts;
}

TEST_CASE("a pass over the blocks waits once, at its end") {
  for (const std::string& name : varied_fixtures) {
    for (const WeightType weights : weight_types) {
      INFO(name, " ", name_of(weights));
      Loaded loaded(fixture(name), on_gpu(weights));
      check_passes(loaded, adapter_without_experts(loaded.model), 1);
    }
  }
}

TEST_CASE("LoRA on a mixture's experts costs a wait in each block") {
  Loaded loaded(fixture("mixtral"), on_gpu());
  check_passes(loaded, random_adapter(loaded.model, 4, 1), loaded.model.shape().num_blocks + 1);
}

}  // namespace
}  // namespace floret::test
