#include "kernels/families/llama.hpp"
#include "kernels/families/registry.hpp"

namespace floret {

std::unique_ptr<Family> read_qwen3(const Config& config) {
  auto qwen = std::make_unique<Llama>(
      config, LlamaDefaults{.context_length = 32768, .kv_heads = 32, .head_size = 128});
  qwen->norms_heads = true;
  qwen->qkv_stored.bias = qwen->out_stored.bias = config.flag("attention_bias", false);
  qwen->use_window(read_qwen_window(config), config.count("max_window_layers", 28));
  qwen->read_layer_types(config);
  return qwen;
}

}  // namespace floret
