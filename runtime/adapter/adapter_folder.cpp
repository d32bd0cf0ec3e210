#include "runtime/adapter/adapter_folder.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "runtime/adapter/adapter_config.hpp"
#include "runtime/adapter/adapter_key.hpp"
#include "runtime/adapter/adapter_tensors.hpp"
#include "runtime/adapter/folder_names.hpp"
#include "runtime/adapter/stacked_lora.hpp"
#include "runtime/base/elements.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/cache/prefix_key.hpp"

namespace floret {
namespace {

namespace names = folder_names;

/// Where a part's values lie in the file.
struct StoredPart {
  struct Piece {
    std::string tensor;
    std::int64_t first = 0;
    std::int64_t count = 0;
  };

  struct Stacked {
    Stack stack;
    int rank = 0;
    float scale = 1;
  };

  AdapterLayout layout;  ///< Of the pieces.
  std::vector<Piece> pieces;
  std::vector<Stacked> stacks;
  Key digest{};
};

AdapterConfig read_config(Repository& folder) {
  const auto text = folder.read(names::config_file);
  const std::string source = folder.describe(names::config_file);
  if (!text) refuse("{} is missing; an adapter needs it beside {}", source, names::weights_file);
  return parse_adapter_config(*text, source);
}

/// The name that a layer has in a model without its head: "model." or the like is gone.
Layer bare(Layer layer) {
  if (const auto dot = layer.name.find('.'); dot != std::string::npos) layer.name.erase(0, dot + 1);
  return layer;
}

std::vector<Stack> all_stacks(std::span<const Layer> block) {
  return stacks_of(block, [](const Stack&) { return true; });
}

bool is_from_bare_model(const AdapterTensors& tensors, const ModelLayers& layers) {
  const auto is_bare = [&](const Layer& layer) {
    return !tensors.has(names::down(layer)) && tensors.has(names::down(bare(layer)));
  };
  const auto has_bare = [&](const std::vector<Layer>& part) {
    return std::ranges::any_of(part, is_bare) ||
           std::ranges::any_of(all_stacks(part), is_bare, &Stack::wrapper);
  };
  return has_bare(layers.ends) || std::ranges::any_of(layers.blocks, has_bare);
}

/// The model's own weights for an embedding or the head.
std::optional<Tensor> own_weights(const Layer& layer, const ModelLayers& layers,
                                  const Checkpoint& model) {
  std::vector<Layer> holders{layer};
  for (const Layer& twin : layers.ends) {  // A tied pair is stored under either name.
    if (twin.inputs == layer.outputs && twin.outputs == layer.inputs) holders.push_back(twin);
  }
  for (const Layer& holder : holders) {
    for (const std::string& name : {holder.name + ".weight", bare(holder).name + ".weight"}) {
      if (model.find(name)) return model.map(name);
    }
  }
  return std::nullopt;
}

/// The model may have been loaded in another type than it is stored in, and rounded by that.
bool is_copy_of(const Tensor& copy, const Tensor& original) {
  bool same = copy.shape() == original.shape();
  with_element(copy.dtype(), [&]<class Copy>(Copy) {
    with_element(original.dtype(), [&]<class Original>(Original) {
      const std::size_t count = copy.bytes().size() / sizeof(Copy);
      for (std::size_t i = 0; same && i < count; ++i) {
        const float value = widen(read_unaligned<Original>(original.bytes().data(), i));
        same = widen(narrow<Copy>(value)) == widen(read_unaligned<Copy>(copy.bytes().data(), i));
      }
    });
  });
  return same;
}

AdapterPart joined(const AdapterPart& first, const AdapterPart& second) {
  AdapterLayout layout = first.layout();
  std::ranges::copy(second.layout().low_ranks, std::back_inserter(layout.low_ranks));
  return {std::move(layout), Tensor::concatenate(std::vector{first.values(), second.values()})};
}

/// Matches a LoRA's tensors with the model's layers.
class LoraFinder {
public:
  LoraFinder(const AdapterConfig& config, AdapterTensors& tensors, const ModelLayers& layers)
      : config_(config),
        tensors_(tensors),
        layers_(layers),
        bare_(is_from_bare_model(tensors, layers)) {}

  /// Refuses a parameter that is no stack.
  void check_parameters() const {
    std::vector<std::string> stacks;
    for (const auto& block : layers_.blocks) {
      for (const Stack& stack : all_stacks(block)) stacks.push_back(stack.name());
    }
    for (const std::string& name : config_.parameters.names) {
      const auto has_that_name = [&](const std::string& stack) { return is_named(stack, name); };
      if (std::ranges::any_of(stacks, has_that_name)) continue;
      refuse(
          "{} sets target_parameters to '{}', but Floret implements it only for a mixture's "
          "gate.weight, gate_up_proj and down_proj; is the adapter for this model?",
          names::config_file, printable(name, 80));
    }
  }

  void find(StoredPart& part, std::optional<int> block) {
    for (const Layer& layer : block ? layers_.blocks.at(*block) : layers_.ends) {
      const Layer saved = as_saved(layer);
      const bool is_absent_head = bare_ && saved.name == layer.name;
      const bool is_stacked = !config_.parameters.names.empty() && is_in_mixture(layer);
      if (is_absent_head || is_stacked || !config_.adapts(saved.name, block)) continue;
      if (!config_.targets && !tensors_.has(names::down(saved))) continue;
      const auto rank = static_cast<int>(config_.rank.of(saved.name));
      part.layout.low_ranks.push_back(
          {layer.name, layer.inputs, layer.outputs, rank, config_.scale(saved.name)});
      add(part, names::down(saved), rank, layer.inputs);
      add(part, names::up(saved), layer.outputs, rank);
    }
  }

  void find_stacks(StoredPart& part, int block) {
    const auto is_adapted = [&](const Stack& stack) {
      return config_.parameters.has(stack.name());
    };
    for (Stack& stack : stacks_of(layers_.blocks.at(block), is_adapted)) {
      const std::string name = as_saved({stack.name()}).name;
      const auto rank = static_cast<int>(config_.rank.of(name));
      stack.wrapper = as_saved(stack.wrapper);
      tensors_.claim(names::down(stack.wrapper), StackedLora::down_shape(stack, rank));
      tensors_.claim(names::up(stack.wrapper), StackedLora::up_shape(stack, rank));
      part.stacks.push_back({std::move(stack), rank, config_.scale(name)});
    }
  }

  /// PEFT also saves the embeddings and the head themselves, in case they were changed.
  void check_copies(const Checkpoint& model) {
    for (const Layer& layer : layers_.ends) {
      for (const char* suffix : {".base_layer.weight", ".weight"}) {
        const std::string name = names::module(as_saved(layer)) + suffix;
        if (!tensors_.has(name)) continue;
        const auto own = own_weights(layer, layers_, model);
        if (own) tensors_.claim(name, own->shape());
        if (own && is_copy_of(tensors_.read(name), *own)) continue;
        refuse("tensor '{}' in {} is not the model's own, and Floret does not replace weights",
               name, tensors_.source());
      }
    }
  }

private:
  Layer as_saved(const Layer& layer) const { return bare_ ? bare(layer) : layer; }

  void add(StoredPart& part, const std::string& name, std::int64_t rows, std::int64_t columns) {
    tensors_.claim(name, {rows, columns});
    part.pieces.push_back({name, 0, rows * columns});
  }

  const AdapterConfig& config_;
  AdapterTensors& tensors_;
  const ModelLayers& layers_;
  bool bare_;
};

}  // namespace

struct AdapterFolder::State {
  State(const AdapterConfig& config, Repository& folder, const ModelLayers& layers,
        const Checkpoint& model)
      : has_dropout(config.has_dropout),
        tensors(folder),
        parts(1 + layers.blocks.size(), {.layout = {.hidden_size = layers.hidden_size}}) {
    if (config.method == Method::lora) {
      find_lora(config, layers, model);
    } else {
      find_prompts(config, layers);
    }
    tensors.refuse_unclaimed();
    const auto is_empty = [](const StoredPart& part) {
      return part.pieces.empty() && part.stacks.empty();
    };
    if (std::ranges::all_of(parts, is_empty)) {
      refuse("{} adapts none of this model's layers", tensors.source());
    }
    for (StoredPart& part : parts) part.digest = key_of(0, load(part));
  }

  void find_lora(const AdapterConfig& config, const ModelLayers& layers, const Checkpoint& model) {
    LoraFinder finder(config, tensors, layers);
    finder.check_parameters();
    finder.find(parts.front(), std::nullopt);
    for (int i = 0; i < std::ssize(layers.blocks); ++i) {
      finder.find(parts[1 + i], i);
      finder.find_stacks(parts[1 + i], i);
    }
    finder.check_copies(model);
  }

  void find_prompts(const AdapterConfig& config, const ModelLayers& layers) {
    const int length = config.prompt_length;
    const auto place = [&](StoredPart& part, const char* tensor, std::int64_t index) {
      part.layout.prompt_length = length;
      part.pieces.push_back({tensor, index * part.layout.size(), part.layout.size()});
    };
    tensors.claim(names::prompt, {length, layers.hidden_size});
    place(parts.front(), names::prompt, 0);
    if (config.method != Method::deep_prompt) return;
    tensors.claim(names::block_prompts, {std::ssize(layers.blocks), length, layers.hidden_size});
    for (int i = 0; i < std::ssize(layers.blocks); ++i)
      place(parts[1 + i], names::block_prompts, i);
  }

  AdapterPart load(const StoredPart& stored) const {
    AdapterPart part(stored.layout);
    std::span<float> rest = part.values().floats();
    for (const auto& [tensor, first, count] : stored.pieces) {
      tensors.read(tensor, first, rest.first(count));
      rest = rest.subspan(count);
    }
    for (const auto& [stack, rank, scale] : stored.stacks) {
      const Tensor down = tensors.read_floats(names::down(stack.wrapper));
      const Tensor up = tensors.read_floats(names::up(stack.wrapper));
      part = joined(part, unstack_lora(stack, {rank, scale, down, up}));
    }
    return part;
  }

  /// A node reads a block when it moves there, long after it has announced the digest.
  AdapterPart reload(std::size_t index) const {
    AdapterPart part = load(parts.at(index));
    if (key_of(0, part) != parts[index].digest) {
      refuse("{} has changed since it was opened", tensors.source());
    }
    return part;
  }

  bool has_dropout;
  AdapterTensors tensors;
  /// The ends, and then the blocks.
  std::vector<StoredPart> parts;
};

AdapterFolder::AdapterFolder(const std::string& source, const ModelLayers& layers,
                             const Checkpoint& model) {
  std::error_code counts_as_absent;
  if (std::filesystem::is_regular_file(source, counts_as_absent)) {
    refuse("{} is a file; name the folder that holds {}", source, names::config_file);
  }
  const auto folder = Repository::open(source);
  state_ = std::make_shared<State>(read_config(*folder), *folder, layers, model);
}

std::string AdapterFolder::digest() const {
  Key digest{};
  for (const StoredPart& part : state_->parts) {
    digest = extend_key(digest, std::as_bytes(std::span(part.digest)));
  }
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

bool AdapterFolder::has_dropout() const { return state_->has_dropout; }

AdapterPart AdapterFolder::ends() const { return state_->reload(0); }

AdapterPart AdapterFolder::block(int index) const { return state_->reload(1 + index); }

Adapter AdapterFolder::read() const {
  Adapter adapter{ends()};
  for (std::size_t i = 1; i < state_->parts.size(); ++i)
    adapter.blocks.push_back(state_->reload(i));
  return adapter;
}

}  // namespace floret
