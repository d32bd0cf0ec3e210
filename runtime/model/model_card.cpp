#include "runtime/model/model_card.hpp"

#include "runtime/base/error.hpp"
#include "runtime/checkpoint/checkpoint.hpp"

namespace floret {

ModelCard describe_model(const Checkpoint& checkpoint, const ModelShape& shape) {
  const Repository& repository = checkpoint.repository();
  if (shape.num_blocks > max_model_depth) {
    refuse("{} has {} blocks; the limit is {}", repository.name(), shape.num_blocks,
           max_model_depth);
  }
  return {checkpoint.digest(), repository.name(), repository.revision(),
          shape.num_blocks,    shape.hidden_size, shape.context_length};
}

}  // namespace floret
