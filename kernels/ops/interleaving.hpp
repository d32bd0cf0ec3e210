#pragma once

namespace floret {

/// A checkpoint's QKV layer in which each KV head has its queries, its key and its value together.
/// Ours has all the queries, then the keys, then the values.
struct Interleaving {
  int kv_heads = 0;  ///< Zero for a layer that is not interleaved.
  int queries_each = 1;

  /// How many outputs stay together.
  int piece_of(int outputs) const {
    return kv_heads == 0 ? outputs : outputs / kv_heads / (queries_each + 2);
  }

  /// Where one of the checkpoint's outputs goes.
  int column_of(int output, int outputs) const {
    if (kv_heads == 0) return output;
    const int head_size = piece_of(outputs);
    const int kv_head = output / head_size / (queries_each + 2);
    const int place = output / head_size % (queries_each + 2);
    const int head =
        place < queries_each ? kv_head * queries_each + place : place * kv_heads + kv_head;
    return head * head_size + output % head_size;
  }
};

}  // namespace floret
