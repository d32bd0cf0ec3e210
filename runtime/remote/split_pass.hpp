#pragma once

#include "runtime/remote/remote_blocks.hpp"

namespace floret {

/// A forward pass of many rows, in shares that travel at once, so that every node has work.
class SplitPass {
public:
  /// With `keep`, a backward pass may follow.
  SplitPass(RemoteBlocks blocks, std::span<const int> lengths, const Tensor& input, bool keep,
            const std::stop_token& stop = {});

  Tensor output() const;
  Gradients backward(const Tensor& output_gradient, const std::stop_token& stop = {}) const;

private:
  struct Share {
    std::int64_t begin = 0;
    std::int64_t end = 0;
    Trace trace;
  };

  template <class Work>
  void for_each_share(const std::stop_token& stop, Work work) const;

  RemoteBlocks blocks_;
  std::optional<std::string> weights_;
  std::vector<Share> shares_;
};

}  // namespace floret
