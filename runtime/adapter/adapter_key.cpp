#include "runtime/adapter/adapter_key.hpp"

#include <bit>

#include <fmt/core.h>

#include "runtime/cache/prefix_key.hpp"

namespace floret {

Key key_of(int block, const AdapterPart& part) {
  if (part.empty()) return {};
  const AdapterLayout& layout = part.layout();
  Key key =
      extend_key({}, fmt::format("{} {} {}", block, layout.prompt_length, layout.hidden_size));
  for (const LowRank& low : layout.low_ranks) {
    key = extend_key(key, fmt::format("{} {} {} {} {}", low.layer, low.inputs, low.outputs,
                                      low.rank, std::bit_cast<std::uint32_t>(low.scale)));
  }
  return extend_key(key, part.values().bytes());
}

}  // namespace floret
