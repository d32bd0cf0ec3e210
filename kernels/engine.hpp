#pragma once

#include <memory>
#include <span>

#include "kernels/model.hpp"
#include "runtime/base/tensor.hpp"
#include "runtime/cache/pages.hpp"

namespace floret {

/// Runs a model's passes, one at a time, on threads, scratch and KV storage of its own.
/// Activations are float32 and ragged: [tokens, hidden], one row's tokens after another's.
/// No input is changed, so a pass that threw can be run again.
class Engine {
public:
  using Blocks = std::span<const std::shared_ptr<const Block>>;

  /// Pages take memory from their first use until they are released.
  Engine(const Model& model, std::size_t cache_pages);
  Engine(Engine&& other) noexcept;
  Engine& operator=(Engine&& other) noexcept;
  ~Engine();

  /// Writes the rows' new keys and values to their pages, and attends over all that they hold.
  Tensor step(Blocks blocks, const Tensor& hidden, std::span<const CachedRow> rows);
  /// Keeps nothing. Each row, of `lengths` tokens, starts at position 0.
  Tensor forward(Blocks blocks, const Tensor& hidden, std::span<const int> lengths);
  /// The gradient of a block's input, given that of its output.
  Tensor backward(const Block& block, const Tensor& hidden, const Tensor& output_gradient,
                  std::span<const int> lengths);

  void copy_page(PageId from, PageId to);
  void release_pages(std::span<const PageId> pages);

  /// [tokens, hidden] for consecutive tokens, the first of them at `position`.
  Tensor embed(const Ends& ends, std::span<const TokenId> ids, int position);
  /// [tokens, vocabulary] from the last block's output.
  Tensor logits(const Ends& ends, const Tensor& hidden);

private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace floret
