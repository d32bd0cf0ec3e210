#include "kernels/families/registry.hpp"

#include <map>
#include <string_view>

#include <fmt/core.h>

namespace floret {

std::unique_ptr<Family> read_family(const Config& config) {
  const std::map<std::string_view, FamilyReader*> families{
      {"bloom", read_bloom},
      {"gpt2", read_gpt2},
      {"llama", read_llama},
  };
  if (config.has("quantization_config")) {
    config.reject("quantization_config", "Floret reads only f32, f16 and bf16 checkpoints");
  }
  const auto found = families.find(config.text("model_type"));
  if (found != families.end()) return found->second(config);

  std::string known;
  for (const auto& [name, reader] : families) known += fmt::format(", {}", name);
  config.reject("model_type", "Floret knows only these architectures:" + known.substr(1));
}

}  // namespace floret
