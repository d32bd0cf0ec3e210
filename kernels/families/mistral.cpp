#include "kernels/families/llama.hpp"
#include "kernels/families/registry.hpp"

namespace floret {

std::unique_ptr<Family> read_mistral(const Config& config) {
  auto mistral =
      std::make_unique<Llama>(config, LlamaDefaults{.context_length = 131072, .kv_heads = 8});
  mistral->use_window(read_window(config, 4096));
  mistral->read_layer_types(config);
  return mistral;
}

}  // namespace floret
