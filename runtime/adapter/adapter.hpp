#pragma once

#include <string>
#include <vector>

#include "runtime/base/tensor.hpp"

namespace floret {

/// A layer that LoRA can adapt.
struct Layer {
  enum class Kind {
    linear,
    conv1d,  ///< GPT-2's linear layers, which PEFT calls fan_in_fan_out.
    table,   ///< An embedding. Its inputs are the entries.
  };

  std::string name;  ///< As transformers has it, such as "model.layers.3.self_attn.q_proj".
  int inputs = 0;
  int outputs = 0;
  Kind kind = Kind::linear;
};

/// Where a model can be adapted.
struct ModelLayers {
  int hidden_size = 0;
  std::vector<std::vector<Layer>> blocks;
  std::vector<Layer> ends;  ///< The embeddings and the head.
};

constexpr int max_rank = 4096;

/// LoRA: the layer's output gains scale × up × down × its input.
struct LowRank {
  std::string layer;
  int inputs = 0;
  int outputs = 0;
  int rank = 0;
  float scale = 1;

  bool operator==(const LowRank&) const = default;
};

/// The sizes of an adapter's part.
struct AdapterLayout {
  int prompt_length = 0;
  int hidden_size = 0;
  std::vector<LowRank> low_ranks;

  /// How many values such a part has. Refuses a size that is out of range.
  std::int64_t size() const;
  bool operator==(const AdapterLayout&) const = default;
};

/// What adapts one block, or the two ends. A copy shares the values.
class AdapterPart {
public:
  AdapterPart() = default;
  /// All zeros.
  explicit AdapterPart(AdapterLayout layout);
  /// Refuses values that are not float32 [layout.size()].
  AdapterPart(AdapterLayout layout, Tensor values);

  const AdapterLayout& layout() const { return layout_; }
  bool empty() const { return values_.bytes().empty(); }
  /// The prompt, and then each low rank's down and up. The views below share them.
  const Tensor& values() const { return values_; }

  /// [prompt_length, hidden]. A block's is added to its input at the first positions. That of the
  /// ends stands before the text, as the embeddings of so many tokens.
  Tensor prompt() const;
  /// [rank, inputs], PEFT's A.
  Tensor down(std::size_t low_rank) const;
  /// [outputs, rank], PEFT's B.
  Tensor up(std::size_t low_rank) const;

private:
  std::int64_t offset_of(std::size_t low_rank) const;

  AdapterLayout layout_;
  Tensor values_;
};

/// All that a client trains or applies: LoRA, a prompt, or deep prompts. A gradient is one too.
struct Adapter {
  AdapterPart ends;
  std::vector<AdapterPart> blocks;  ///< One for each of the model's, of which any may be empty.

  /// The values of every part: the ends', and then each block's.
  std::vector<Tensor> values() const;
  /// The same layout, with values of its own.
  Adapter zeros() const;
};

}  // namespace floret
