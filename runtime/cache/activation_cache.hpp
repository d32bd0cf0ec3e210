#pragma once

#include <list>
#include <vector>

#include "runtime/wire/message.hpp"

namespace floret {

/// Each block's input in recent forward passes, which saves their backward passes a third of the
/// work. Losing one changes no result.
class ActivationCache {
public:
  explicit ActivationCache(std::uint64_t budget) : budget_(budget) {}

  bool could_hold(std::uint64_t bytes) const { return bytes <= budget_; }
  /// Keeps them if there is room. Backward passes come in the order of the forward ones, so recent
  /// entries do not give way: each would go just before it was wanted.
  void offer(const PeerId& owner, const Forward& pass, std::vector<Tensor> inputs, Time now);
  /// Those of the same pass over the same input, or else that input alone.
  std::vector<Tensor> take(const PeerId& owner, const Forward& pass, const Tensor& input);
  /// Drops what nobody has come back for.
  void expire(Time now);

  std::uint64_t bytes() const { return bytes_; }

private:
  struct Entry {
    PeerId owner;
    Forward pass;
    std::vector<Tensor> inputs;
    Time kept;

    std::uint64_t bytes() const { return inputs.size() * inputs.front().bytes().size(); }
  };

  std::vector<Tensor> remove(std::list<Entry>::iterator entry);

  std::uint64_t budget_;
  std::uint64_t bytes_ = 0;
  std::list<Entry> entries_;  // The oldest first.
};

}  // namespace floret
