#include "kernels/families/llama.hpp"
#include "kernels/families/registry.hpp"
#include "runtime/base/contains.hpp"

namespace floret {
namespace {

class Qwen3Moe final : public Llama {
public:
  explicit Qwen3Moe(const Config& config)
      : Llama(config, {.context_length = 32768, .kv_heads = 4}),
        experts_(config, 128, 8),
        expert_inner_(config.size("moe_intermediate_size", 768)),
        renormalises_(config.flag("norm_topk_prob", false)),
        mixture_period_(config.size("decoder_sparse_step", 1)),
        dense_blocks_(config.counts("mlp_only_layers")) {
    norms_heads = true;
    qkv_stored.bias = out_stored.bias = config.flag("attention_bias", false);
    use_window(read_qwen_window(config));
  }

private:
  Program load_feed_forward(Loader& loader, int index) const override {
    if ((index + 1) % mixture_period_ != 0 || contains(dense_blocks_, index)) {
      return Llama::load_feed_forward(loader, index);
    }
    Mixture mixture = loader.mixture({"mlp", "gate_proj", "up_proj", "down_proj"}, experts_.all,
                                     experts_.chosen, shape.hidden_size, expert_inner_, activation);
    mixture.renormalises = renormalises_;
    return mixture;
  }

  ExpertCounts experts_;
  int expert_inner_;
  bool renormalises_;
  int mixture_period_;
  std::vector<int> dense_blocks_;
};

}  // namespace

std::unique_ptr<Family> read_qwen3_moe(const Config& config) {
  return std::make_unique<Qwen3Moe>(config);
}

}  // namespace floret
