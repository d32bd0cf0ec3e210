#pragma once

#include "kernels/families/family.hpp"
#include "kernels/ops/form.hpp"

namespace floret {

/// What absent keys stand for, where Llama's relatives differ.
struct LlamaDefaults {
  int context_length = 2048;
  std::optional<int> kv_heads;   ///< Else one for each query head.
  std::optional<int> head_size;  ///< Else the heads share the width.
  double norm_epsilon = 1e-6;
  double rope_theta = 10000;
};

/// Llama's block, with the options that its relatives set.
class Llama : public Family {
public:
  explicit Llama(const Config& config, const LlamaDefaults& defaults = {});

  std::unique_ptr<Block> block(Loader& loader, int index) const override;
  Ends ends(Loader& loader) const override;

  /// Lets the blocks from `first` on see only so many keys. Zero means all.
  void use_window(int window, int first = 0);
  /// After that: "layer_types", if it is there, says which blocks have the window.
  void read_layer_types(const Config& config);

  Stored qkv_stored;
  Stored out_stored;
  Stored mlp_stored;
  bool norms_heads = false;  ///< Those of the queries and the keys.

protected:
  /// "num_local_experts" or "num_experts", and "num_experts_per_tok".
  struct ExpertCounts {
    ExpertCounts(const Config& config, int usual_all, int usual_chosen);

    int all;
    int chosen;
  };

  virtual Program load_feed_forward(Loader& loader, int index) const;

  int inner;
  Activation activation;

private:
  int heads_;
  Rotary rotary_;
  int window_ = 0;
  std::vector<bool> has_window_;  // For each block.
};

/// An absent "sliding_window" stands for `fallback`, and a null one for none, which is zero.
int read_window(const Config& config, int fallback);
/// Qwen's configs name a window whether or not they use it.
int read_qwen_window(const Config& config);

}  // namespace floret
