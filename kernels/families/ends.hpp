#pragma once

#include <optional>
#include <span>

#include "kernels/ops/packed_adapter.hpp"
#include "kernels/ops/token_columns.hpp"
#include "runtime/model/model_shape.hpp"

namespace floret {

class Ends {
public:
  /// Takes on the part's low ranks. Its prompt is the caller's to embed.
  void adapt(const AdapterPart& part);

  void check_token(TokenId id) const;
  /// [tokens, hidden]
  Tensor look_up(std::span<const TokenId> ids) const;
  /// A copy of consecutive tokens' vectors with their learned positions, if the model has any.
  Tensor place(const Tensor& vectors, int position) const;
  /// The logits, from the last block's output.
  Value score(Ops& ops, Value hidden) const;
  std::vector<Layer> layers() const;

  TokenColumns tokens;
  TokenColumns head;
  Norm final_norm;
  std::optional<PackedMatrix> positions;
  std::optional<Norm> embedding_norm;

  Layer token_layer;
  Layer head_layer;
  Layer position_layer;  ///< Nameless without `positions`.
  ModelShape shape;      ///< Of the model that loaded it.

private:
  /// LoRA on an embedding. Of rank 0, it adds nothing.
  struct TableUpdate {
    LowRank sizes;
    Tensor down;
    Tensor up;

    void add(int entry, float* vector) const;
  };

  TableUpdate token_update_;
  TableUpdate position_update_;
  std::optional<Update> head_update_;
};

}  // namespace floret
