#include "kernels/families/llama.hpp"
#include "kernels/families/registry.hpp"

namespace floret {
namespace {

class Mixtral final : public Llama {
public:
  explicit Mixtral(const Config& config)
      : Llama(config,
              {.context_length = 131072, .kv_heads = 8, .norm_epsilon = 1e-5, .rope_theta = 1e6}),
        experts_(config, 8, 2) {
    use_window(read_window(config, 0));
  }

private:
  Program load_feed_forward(Loader& loader, int /*index*/) const override {
    return loader.mixture({"block_sparse_moe", "w1", "w3", "w2"}, experts_.all, experts_.chosen,
                          shape.hidden_size, inner, activation);
  }

  ExpertCounts experts_;
};

}  // namespace

std::unique_ptr<Family> read_mixtral(const Config& config) {
  return std::make_unique<Mixtral>(config);
}

}  // namespace floret
