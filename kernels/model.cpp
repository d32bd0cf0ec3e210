#include "kernels/model.hpp"

#include <algorithm>

#include "kernels/families/registry.hpp"
#include "kernels/simd/instruction_set.hpp"
#include "kernels/storage/kv_store.hpp"
#include "kernels/threads/thread_pool.hpp"
#include "runtime/base/error.hpp"

namespace floret {

constexpr int max_threads = 1024;

struct Model::State {
  std::shared_ptr<const Checkpoint> checkpoint;
  ComputeOptions options;
  std::unique_ptr<const Family> family;
  WeightType weight_type = WeightType::f32;
  std::size_t block_bytes = 0;
  std::size_t bytes_per_token = 0;       // In all blocks.
  std::vector<std::vector<Site>> sites;  // Of each block.

  void check_block(int index) const {
    if (index < 0 || index >= family->shape.num_blocks) {
      refuse("there is no block {}: the model has {} blocks", index, family->shape.num_blocks);
    }
  }

  Loader survey() const { return {*checkpoint, family->prefix, options.weights}; }

  /// Where blocks and adapters are resident. The tuned form reads them as they are packed.
  std::optional<DeviceName> residence() const {
    return options.kernels == Kernels::libtorch ? std::optional(options.device) : std::nullopt;
  }

  template <class Build>
  auto load(Build build, std::optional<DeviceName> device = {}) const {
    Loader loader = survey();
    build(loader);
    ThreadPool pool(options.threads);
    loader.start_packing(pool, device);
    auto loaded = build(loader);
    loaded->shape = family->shape;
    return loaded;
  }
};

Model::Model(std::shared_ptr<const Checkpoint> checkpoint, ComputeOptions options) {
  if (options.threads < 1 || options.threads > max_threads) {
    refuse("threads is {}, but must be from 1 to {}", options.threads, max_threads);
  }
  if (!options.device.is_cpu() && options.kernels == Kernels::tuned) {
    refuse("the tuned kernels run only on the CPU, not on {}", to_string(options.device));
  }
  auto state = std::make_shared<State>();
  state->family =
      read_family({checkpoint->config(), checkpoint->repository().describe("config.json")});
  state->checkpoint = std::move(checkpoint);
  state->options = options;
  for (int index = 0; index < state->family->shape.num_blocks; ++index) {
    Loader survey = state->survey();
    state->family->block(survey, index);
    if (index == 0) state->weight_type = survey.first_type();
    state->block_bytes = std::max(state->block_bytes, survey.bytes());
    state->bytes_per_token += survey.bytes_per_token();
    state->sites.push_back(survey.sites());
  }
  state_ = std::move(state);
}

Repository& Model::repository() const { return state_->checkpoint->repository(); }
const ModelShape& Model::shape() const { return state_->family->shape; }
const ComputeOptions& Model::options() const { return state_->options; }
WeightType Model::weight_type() const { return state_->weight_type; }
std::size_t Model::block_bytes() const { return state_->block_bytes; }

std::size_t Model::block_bytes_per_token() const {
  return state_->bytes_per_token / shape().num_blocks;
}

// Keys and values need float16's three extra bits more than they need bfloat16's range.
DType Model::cache_type() const {
  return weight_type() == WeightType::f32 ? DType::f32 : DType::f16;
}

std::size_t Model::page_bytes() const {
  return KvLayout{cache_type(), shape().kv_heads, shape().head_size}.page_bytes();
}

std::shared_ptr<const Block> Model::load_block(int index) const {
  state_->check_block(index);
  return state_->load([&](Loader& loader) { return state_->family->block(loader, index); },
                      state_->residence());
}

std::shared_ptr<const Ends> Model::load_ends(const AdapterPart& adapter) const {
  if (!options().device.is_cpu()) refuse("the embeddings and the head run only on the CPU");
  const auto ends = state_->load(
      [&](Loader& loader) { return std::make_shared<Ends>(state_->family->ends(loader)); });
  ends->adapt(adapter);
  return ends;
}

Supplies Model::block_supplies(int index) const {
  state_->check_block(index);
  Loader survey = state_->survey();
  state_->family->block(survey, index);
  return survey.supplies();
}

Supplies Model::ends_supplies() const {
  Loader survey = state_->survey();
  state_->family->ends(survey);
  return survey.supplies();
}

ModelLayers Model::layers() const {
  Loader survey = state_->survey();
  ModelLayers layers{.hidden_size = shape().hidden_size,
                     .ends = state_->family->ends(survey).layers()};
  for (const std::vector<Site>& sites : state_->sites) {
    std::ranges::transform(sites, std::back_inserter(layers.blocks.emplace_back()), &Site::layer);
  }
  return layers;
}

HeldPart Model::pack_adapter(int block, const AdapterPart& part) const {
  state_->check_block(block);
  const AdapterLayout& layout = part.layout();
  if (layout.prompt_length > 0 && layout.hidden_size != shape().hidden_size) {
    refuse("the prompt is {} wide, but the model {}", layout.hidden_size, shape().hidden_size);
  }
  const auto packed =
      std::make_shared<const PackedAdapter>(part, state_->sites[block], state_->residence());
  return {packed, layout.size(), packed->bytes()};
}

std::string instruction_set() { return choose_instruction_set().name; }

}  // namespace floret
