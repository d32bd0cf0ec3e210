#pragma once

#include <memory>
#include <string>

#include "runtime/adapter/adapter.hpp"
#include "runtime/cache/adapter_shelf.hpp"
#include "runtime/checkpoint/checkpoint.hpp"
#include "runtime/model/compute_options.hpp"
#include "runtime/model/model_shape.hpp"

namespace floret {

/// One transformer block with its packed weights. It never changes once loaded.
class Block;
/// What a client holds: the embeddings, the final norm and the head.
class Ends;
class Supplies;

/// A checkpoint as its family reads it. It holds no weights; it loads them on request.
/// Cheap to copy, and safe to use from several threads.
class Model {
public:
  /// Refuses an unknown architecture, and an option that changes the maths and that Floret lacks.
  Model(std::shared_ptr<const Checkpoint> checkpoint, ComputeOptions options);

  Repository& repository() const;
  const ModelShape& shape() const;
  const ComputeOptions& options() const;
  /// The type that matrices are kept in.
  WeightType weight_type() const;
  /// Float32 when that was asked for or is the weights' type, and otherwise 16 bits.
  DType cache_type() const;
  /// The bytes of one KV page.
  std::size_t page_bytes() const;
  /// The memory that one loaded block takes.
  std::size_t block_bytes() const;
  /// What a token reads of an average block.
  std::size_t block_bytes_per_token() const;

  std::shared_ptr<const Block> load_block(int index) const;
  /// With the low ranks of an adapter's part, but not its prompt.
  std::shared_ptr<const Ends> load_ends(const AdapterPart& adapter = {}) const;
  /// What those two read. It must not outlive the model.
  Supplies block_supplies(int index) const;
  Supplies ends_supplies() const;

  ModelLayers layers() const;
  /// Refuses a part that does not fit that block.
  HeldPart pack_adapter(int block, const AdapterPart& part) const;

private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// The instruction set that the tuned kernels use on this machine, such as "avx2".
std::string instruction_set();

}  // namespace floret
