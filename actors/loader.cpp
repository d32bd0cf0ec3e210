#include <algorithm>

#include "actors/expert_loading.hpp"
#include "actors/node_context.hpp"
#include "kernels/stock.hpp"
#include "kernels/survey.hpp"
#include "runtime/model/model_card.hpp"
#include "runtime/serving/checks.hpp"

namespace floret {
namespace {

class Loader {
public:
  using Handle = LoaderActor;

  Loader(Handle::pointer, Context context) : context_(std::move(context)) {}

  Handle::behavior_type behavior() {
    return {
        [this](msg::open, const std::string& name) { return answer([&] { return open(name); }); },
        [this](msg::load, int index) { return answer([&] { return load(index); }); },
        [this](msg::measure, const Box<BlockRange>& blocks) {
          return answer([&] { return measure(*blocks); });
        },
        [this](msg::open, msg::experts) {
          return answer([&] { return box(open_experts(*context_)); });
        },
        [this](msg::load, const Box<Uids>& uids) {
          return answer([&] {
            load_experts(*context_, *uids);
            return uids;
          });
        },
        [this](msg::save, const Box<ExpertUid>& uid) {
          return answer([&] {
            save_expert(*context_, *uid);
            return true;
          });
        },
    };
  }

private:
  /// Of the node's own blocks, or of its target once it has given up all others.
  std::shared_ptr<Stock> current_stock(const Model& model) const {
    const NodeRecord self = context_->status.record();
    const bool is_moving = self.blocks.empty() || self.target.contains(self.blocks);
    const BlockRange blocks = is_moving ? self.target : self.blocks;
    std::shared_ptr<Stock> stock = context_->find(&Roster::stock);
    if (stock && stock->blocks() == blocks) return stock;
    stock = std::make_shared<Stock>(model, blocks);
    context_->status.expect_download(stock->bytes_to_download());
    return context_->roster->stock = stock;
  }

  Box<const LoadedBlock> load(int index) const {
    const Model model = context_->model_for(index);
    const std::shared_ptr<Stock> stock = current_stock(model);
    LoadedBlock loaded{model.load_block(index)};
    stock->note_loaded(index);
    for (const auto& [digest, folder] : context_->find(&Roster::adapters)) {
      loaded.adapters[digest] = model.pack_adapter(index, folder.block(index));
    }
    return box(std::move(loaded));
  }

  std::vector<NamedAdapter> open_adapters(const Model& model, const Checkpoint& checkpoint) {
    std::vector<NamedAdapter> named;
    for (const auto& [name, source] : context_->config.adapters) {
      const AdapterFolder folder(source, model.layers(), checkpoint);
      if (!folder.ends().empty()) {
        refuse(
            "the adapter {} cannot be preloaded: it has a prompt, or adapts the embeddings or the "
            "head, and those are with the clients. Give them {} for --adapter",
            name, source);
      }
      named.push_back({name, folder.digest()});
      context_->roster->adapters.insert_or_assign(named.back().digest, folder);
    }
    return named;
  }

  Box<ModelCard> open(const std::string& name) {
    const NodeConfig& config = context_->config;
    const CacheOptions cache{config.max_disk,
                             std::bind_front(&NodeStatus::note_download, &context_->status)};
    const auto checkpoint = std::make_shared<const Checkpoint>(
        Repository::open(name, context_->stopping.get_token(), cache));
    std::vector<Model> models;
    for (const ComputeOptions& options : context_->devices)
      models.emplace_back(checkpoint, options);
    const Model& opened = models.front();
    const ModelCard card = describe_model(*checkpoint, opened.shape());
    if (config.blocks) check_range(*config.blocks, card);
    const MemoryPlan plan =
        plan_memory(config, footprint_of(opened, checkpoint, expert_bytes(*context_)),
                    free_memory_of(context_->devices));
    const Arithmetic arithmetic = arithmetic_of(opened, config);
    const float speed = plan.speed([&](int device) {
      return speed_cache_of(models[device], card, config).load().value_or(0);
    });
    const std::vector<NamedAdapter> adapters = open_adapters(opened, *checkpoint);

    context_->roster->models = models;
    context_->roster->plan = plan;
    context_->status.update([&](NodeInfo& info) {
      info.record.model = card;
      info.record.arithmetic = arithmetic;
      info.record.capacity = plan.blocks();
      info.record.blocks = config.blocks.value_or(BlockRange{});
      info.record.blocks_per_second = speed;
      info.hidden = {DType::f32, {-1, card.hidden_size}};
      info.adapters = adapters;
      info.page_bytes = opened.page_bytes();
      info.cache_size = plan.cache_pages() * info.page_bytes;
    });
    return box(card);
  }

  float measure(BlockRange blocks) {
    const NodeRecord self = context_->status.record();
    if (!self.model || self.blocks_per_second > 0) return self.blocks_per_second;
    const std::vector<DeviceRange> ranges = context_->roster->shares.split(blocks);
    return context_->find(&Roster::plan).speed([&](int device) {
      const BlockRange own = std::ranges::find(ranges, device, &DeviceRange::device)->blocks;
      const Model model = context_->model_for(own.begin);
      const float speed = measure_speed(model, context_->weights(own));
      speed_cache_of(model, *self.model, context_->config).save(speed);
      return speed;
    });
  }

  Context context_;
};

}  // namespace

LoaderActor spawn_loader(caf::actor_system& system, const Context& context) {
  return spawn_shell<Loader, caf::detached>(system, context);
}

}  // namespace floret
