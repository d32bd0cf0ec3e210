#pragma once

#include "runtime/wire/message.hpp"

namespace floret::test {

inline ModelCard model_of_depth(int depth) {
  return {.digest = "digest",
          .name = "org/model",
          .num_blocks = depth,
          .hidden_size = 2,
          .context_length = 512};
}

/// A node that is online. Its number is its port, and ids sort as numbers do.
inline NodeRecord node_record(int number, int depth, BlockRange blocks, float speed = 100) {
  const auto port = static_cast<std::uint16_t>(number);
  return {.endpoint = {Address::loopback(port),
                       {static_cast<std::uint8_t>(port / 256), static_cast<std::uint8_t>(port), 1}},
          .state = NodeState::online,
          .model = model_of_depth(depth),
          .blocks = blocks,
          .arithmetic = {"bf16", "f16", "cpu", "tuned-avx2", "none"},
          .blocks_per_second = speed,
          .capacity = blocks.size()};
}

}  // namespace floret::test
