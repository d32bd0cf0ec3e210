#include "kernels/families/registry.hpp"

#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

namespace floret {

std::unique_ptr<Family> read_family(const Config& config) {
#define FLORET_ENTRY(model_type, reader) {model_type, reader},
  const std::vector<std::pair<std::string_view, FamilyReader*>> families{
      FLORET_FAMILIES(FLORET_ENTRY)};
#undef FLORET_ENTRY
  if (config.has("quantization_config")) {
    config.reject("quantization_config", "Floret reads only f32, f16 and bf16 checkpoints");
  }
  if (!config.flag("is_causal", true)) config.reject("is_causal", "Floret's attention is causal");
  const std::string wanted = config.text("model_type");
  std::string known;
  for (const auto& [model_type, reader] : families) {
    if (model_type == wanted) return reader(config);
    known += fmt::format(", {}", model_type);
  }
  config.reject("model_type", "Floret knows only these architectures:" + known.substr(1));
}

}  // namespace floret
