#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "kernels/storage/packed_matrix.hpp"

namespace floret {

/// Weights that LibTorch holds, in a device's own memory.
struct Resident;

/// y = x W + b.
struct Linear {
  PackedMatrix weight;
  std::vector<float> bias;                   ///< Empty, or padded to whole panels.
  int number = -1;                           ///< Among its block's, by which an adapter finds it.
  std::shared_ptr<const Resident> resident;  ///< With it, `weight` keeps only its sizes.
};

/// A row that is wider than the weight is normalised in pieces, such as heads.
struct Norm {
  enum class Kind { layer, rms };

  Kind kind = Kind::layer;
  float epsilon = 0;
  std::vector<float> weight;
  std::vector<float> bias;  ///< Empty for an RMS norm.
  std::shared_ptr<const Resident> resident;
};

/// Turns element i of each head's first half with element i of its second.
struct Rotary {
  std::vector<float> frequencies;  ///< Radians per position, for half a head.
  float amplitude = 1;

  bool operator==(const Rotary&) const = default;
};

/// Causal attention. Consecutive query heads share a KV head.
struct Attention {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  float scale = 1;
  std::vector<float> slopes;  ///< ALiBi: what a head's score loses per position back. Or empty.
  /// Falcon's ALiBi: a score gains slope × the key's position, in bfloat16, before it is scaled.
  bool has_coarse_slopes = false;
  int window = 0;  ///< How many keys a query sees, its own included. Zero means all.

  int first_key(int position) const { return window ? std::max(0, position - window + 1) : 0; }
  bool operator==(const Attention&) const = default;
};

enum class Activation { silu, gelu, gelu_tanh, relu };

/// Names `width` columns of a float32 [tokens, columns] result that an Ops holds.
struct Value {
  int id = 0;
  int first = 0;
  int width = 0;

  /// Views of consecutive columns.
  template <class... Widths>
  std::array<Value, sizeof...(Widths)> split(Widths... widths) const {
    int end = first;
    return {Value{id, (end += widths) - widths, widths}...};
  }
};

struct Mixture;

/// What blocks are written in. An Ops knows the tokens' positions and where their cache is.
class Ops {
public:
  virtual ~Ops() = default;

  virtual Value linear(Value x, const Linear& linear) = 0;
  virtual Value norm(Value x, const Norm& norm) = 0;
  virtual Value rotary(Value x, const Rotary& rotary) = 0;
  virtual Value attention(Value query, Value key, Value value, const Attention& attention) = 0;
  virtual Value activate(Value x, Activation activation) = 0;
  /// activate(gate) * x.
  virtual Value gated(Value gate, Value x, Activation activation) = 0;
  virtual Value add(Value a, Value b) = 0;
  /// The columns of `a`, and then those of `b`.
  virtual Value join(Value a, Value b) = 0;
  /// Each token goes through the experts that it scores highest, weighted by the scores' softmax.
  virtual Value mix(Value x, Value scores, const Mixture& mixture) = 0;
};

}  // namespace floret
