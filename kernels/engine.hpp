#pragma once

#include <memory>
#include <span>

#include "kernels/model.hpp"
#include "runtime/base/tensor.hpp"
#include "runtime/cache/pages.hpp"

namespace floret {

/// Runs a model's passes, one at a time, on threads, scratch and KV storage of its own.
/// Activations are float32 and ragged: [tokens, hidden], one row's tokens after another's.
/// No input is changed, so a pass that threw can be run again. A full GPU is Fault::busy.
class Engine {
public:
  using Blocks = std::span<const std::shared_ptr<const Block>>;

  /// On the CPU, pages take memory from their first use until they are released; on a GPU, always.
  Engine(const Model& model, std::size_t cache_pages);
  Engine(Engine&& other) noexcept;
  Engine& operator=(Engine&& other) noexcept;
  ~Engine();

  /// Writes the rows' new keys and values to their pages, and attends over all that they hold.
  Tensor step(Blocks blocks, const Tensor& hidden, std::span<const CachedRow> rows);
  /// Keeps nothing. Each row, of `lengths` tokens, starts at position 0.
  Tensor forward(Blocks blocks, const Tensor& hidden, std::span<const int> lengths,
                 const BlockAdapters& adapters = {});
  /// The gradient of a block's input, given that of its output. With an adapter, it also writes
  /// the gradient of that part's values.
  Tensor backward(const Block& block, const Tensor& hidden, const Tensor& output_gradient,
                  std::span<const int> lengths, const BlockAdapters& adapter = {},
                  const Tensor& adapter_gradient = {});

  void copy_page(PageId from, PageId to);
  void release_pages(std::span<const PageId> pages);

  /// The model's own vectors for some tokens. [tokens, hidden]
  Tensor look_up(const Ends& ends, std::span<const TokenId> ids);
  /// The first block's input, from the vectors of consecutive tokens that begin at `position`.
  Tensor embed(const Ends& ends, const Tensor& vectors, int position);
  Tensor embed(const Ends& ends, std::span<const TokenId> ids, int position);
  /// The gradient of vectors that begin at position 0, given that of their embedding.
  Tensor embed_backward(const Ends& ends, const Tensor& vectors, const Tensor& output_gradient);
  /// [tokens, vocabulary] from the last block's output.
  Tensor logits(const Ends& ends, const Tensor& hidden);
  /// The summed cross-entropy of each row's logits with its target. Unless `gradient` is empty, it
  /// gets `weight` times the gradient of `hidden`.
  double loss(const Ends& ends, const Tensor& hidden, std::span<const TokenId> targets,
              float weight = 1, const Tensor& gradient = {});

private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace floret
