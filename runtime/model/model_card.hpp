#pragma once

#include <string>

#include "runtime/model/model_shape.hpp"

namespace floret {

class Checkpoint;

/// No model is deeper, so tables indexed by a peer's block numbers are bounded.
constexpr int max_model_depth = 4096;

/// What the swarm knows of a model. Only the digest says which one it is.
struct ModelCard {
  std::string digest;
  std::string name;
  std::string revision;
  int num_blocks = 0;
  int hidden_size = 0;
  int context_length = 0;
};

ModelCard describe_model(const Checkpoint& checkpoint, const ModelShape& shape);

}  // namespace floret
