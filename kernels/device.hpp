#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "kernels/engine.hpp"
#include "runtime/cache/waiting_room.hpp"
#include "runtime/scheduling/task.hpp"

namespace floret {

/// An engine with its KV cache: it admits sessions and runs batches of tasks.
class Device {
public:
  using Weights = std::vector<std::shared_ptr<const Block>>;
  /// Throws if some of the blocks are not loaded.
  using FindWeights = std::function<Weights(BlockRange)>;

  Device(const Model& model, std::size_t cache_pages, FindWeights find_weights);

  void open(CacheRequest request, Time now) { waiting_.enter(std::move(request), now); }
  void close(CacheId id, Time now);
  void tick(Time now) { waiting_.review(now); }
  void run(Batch batch);

  std::uint64_t free_bytes() const { return ledger_.free_pages() * page_bytes_; }

private:
  void prepare(const Task& task);
  Tensor compute(std::span<const Task> tasks);

  Engine engine_;
  std::size_t page_bytes_;
  CacheLedger ledger_;
  WaitingRoom waiting_;
  FindWeights find_weights_;
};

/// How many blocks a second one token passes through: the best of a few short tries.
float measure_speed(const Model& model, const Device::Weights& blocks);

}  // namespace floret
