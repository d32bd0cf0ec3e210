#pragma once

#include <memory>

#include "kernels/families/ends.hpp"
#include "kernels/loading/loader.hpp"
#include "kernels/ops/ops.hpp"
#include "runtime/model/model_shape.hpp"
#include "runtime/model/rope_config.hpp"

namespace floret {

class Block {
public:
  virtual ~Block() = default;
  virtual Value run(Ops& ops, Value x) const = 0;

  ModelShape shape;  ///< Of the model that loaded it.
};

/// One architecture, with the sizes and options that a config gives it.
class Family {
public:
  virtual ~Family() = default;

  virtual std::unique_ptr<Block> block(Loader& loader, int index) const = 0;
  virtual Ends ends(Loader& loader) const = 0;

  ModelShape shape;
  std::string prefix;  ///< What some checkpoints put before the names of its tensors.

protected:
  Norm load_norm(Loader& loader, const std::string& module) const;
  /// The token embedding in `module`, and the head, which is "lm_head" or is tied to it.
  Ends load_vocabulary(Loader& loader, const std::string& module) const;

  Norm::Kind norm_kind = Norm::Kind::layer;
  double norm_epsilon = 0;
  bool tied = false;
};

/// One over the root of the head size.
float usual_scale(int head_size);
/// A geometric series down to 2^-8 for a power of two of heads. Any more take the steps between.
std::vector<float> alibi_slopes(int heads);
Activation read_activation(const Config& config, const std::string& key, const char* fallback);
/// From either spelling: "rope_parameters", or "rope_theta" and "rope_scaling".
Rotary read_rotary(const Config& config, int head_size, int context_length,
                   double usual_theta = 10000);

}  // namespace floret
