#pragma once

#include "runtime/serving/job.hpp"

namespace floret {

/// A request to blocks, taken a block at a time. Backward first runs forward again, unless the
/// activation cache still has the blocks' inputs.
class TrainingJob final : public Job {
public:
  TrainingJob(Host& host, const Caller& caller, const Message& request, Time now);

  Target target() const override { return Target::blocks; }
  std::int64_t size() const override { return inputs_.front().size(0); }
  bool resume(Outcome outcome, Time now) override;

private:
  void begin() override;
  void submit_next();
  void answer(Tensor output, Time now);

  Forward asked_;
  std::vector<HeldPart> adapter_;
  Pass pass_ = Pass::forward;
  int block_ = 0;
  Tensors inputs_;  // Of the blocks up to block_, as far as they are still needed.
  std::optional<Tensor> gradient_;
  Tensors adapter_gradients_;  // From block_'s on.
};

}  // namespace floret
