#include "runtime/model/rope_config.hpp"

#include <algorithm>

namespace floret {

Config find_rope_section(const Config& config) {
  Config rope = config.section("rope_scaling");
  if (rope.empty()) rope = config.section("rope_parameters");
  if (rope.has("sliding_attention")) {
    rope.reject("sliding_attention", "Floret turns the heads of all blocks alike");
  }
  return rope.has("full_attention") ? rope.section("full_attention") : rope;
}

std::string kind_key_of(const Config& rope) { return rope.spelling({"rope_type", "type"}); }

int trained_context(const Config& config, const Config& rope, int context_length) {
  const std::string key = "original_max_position_embeddings";
  return config.size(key, rope.size(key, context_length));
}

double yarn_factor(const Config& rope, int trained, int context) {
  return rope.number("factor", static_cast<double>(context) / trained);
}

// Qwen's users are told to add YaRN and to leave max_position_embeddings as it is.
int stretched_context(const Config& config, int context_length) {
  const Config rope = find_rope_section(config);
  if (rope.text(kind_key_of(rope), "default") != "yarn") return context_length;
  const int trained = trained_context(config, rope, context_length);
  const double stretched = trained * yarn_factor(rope, trained, context_length);
  return static_cast<int>(std::clamp<double>(stretched, context_length, Config::size_limit));
}

}  // namespace floret
