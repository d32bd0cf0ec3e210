#include "kernels/families/family.hpp"

#include <bit>
#include <cmath>

namespace floret {

float usual_scale(int head_size) { return static_cast<float>(1 / std::sqrt(head_size)); }

std::vector<float> alibi_slopes(int heads) {
  const auto series = static_cast<int>(std::bit_floor(static_cast<unsigned>(heads)));
  std::vector<float> slopes(heads);
  for (int head = 0; head < heads; ++head) {
    const double step = head < series ? head + 1 : head - series + 0.5;
    slopes[head] = static_cast<float>(std::exp2(-8 * step / series));
  }
  return slopes;
}

Activation read_activation(const Config& config, const std::string& key, const char* fallback) {
  const std::string name = config.text(key, fallback);
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu") return Activation::gelu;
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh") {
    return Activation::gelu_tanh;
  }
  if (name == "relu") return Activation::relu;
  config.reject(key, "Floret has only silu, gelu, gelu_new, gelu_fast, gelu_pytorch_tanh and relu");
}

Norm Family::load_norm(Loader& loader, const std::string& module) const {
  return loader.norm(module, norm_kind, shape.hidden_size, static_cast<float>(norm_epsilon));
}

Ends Family::load_vocabulary(Loader& loader, const std::string& module) const {
  const std::string head = "lm_head";
  const auto load = [&](const std::string& name) {
    return loader.vocabulary(name, shape.hidden_size, shape.vocab_size);
  };
  // A tied pair may be stored under either name, or under both. If the two differ, transformers
  // keeps both.
  const bool head_only = tied && !loader.has(module) && loader.has(head);
  const bool shared = head_only || (tied && (!loader.has(head) || loader.same(module, head)));
  Ends ends;
  ends.tokens = load(head_only ? head : module);
  ends.head = shared ? ends.tokens : load(head);
  ends.token_layer = {prefix + module, shape.vocab_size, shape.hidden_size, Layer::Kind::table};
  ends.head_layer = {head, shape.hidden_size, shape.vocab_size};
  return ends;
}

}  // namespace floret
