#pragma once

#include <cstdint>

namespace floret {

using TokenId = std::int32_t;

/// The sizes of a model that matter outside its kernels.
struct ModelShape {
  int num_blocks = 0;
  int hidden_size = 0;
  int vocab_size = 0;
  int context_length = 0;  ///< Positions run from 0 to one less than this.
  int kv_heads = 0;
  int head_size = 0;
};

}  // namespace floret
