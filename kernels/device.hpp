#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "kernels/engine.hpp"
#include "runtime/cache/prefix_cache.hpp"
#include "runtime/cache/waiting_room.hpp"
#include "runtime/scheduling/task.hpp"

namespace floret {

/// An engine with its KV cache: it admits sessions and runs batches of tasks.
class Device {
public:
  using Weights = std::vector<std::shared_ptr<const Block>>;
  /// Throws if some of the blocks are not loaded.
  using FindWeights = std::function<Weights(BlockRange)>;

  struct Computed {
    int tokens = 0;
    int onward = 0;  ///< Those of them that came from another device.
    Time at;         ///< Before any caller was told.
  };

  Device(const Model& model, std::size_t cache_pages, bool keeps_prefixes,
         FindWeights find_weights);

  void open(CacheRequest request, Time now) { waiting_.enter(std::move(request), now); }
  void close(CacheId id, Time now);
  void tick(Time now) { waiting_.review(now); }
  Computed run(Batch batch);

  std::uint64_t free_bytes() const { return ledger_.free_pages() * page_bytes_; }
  std::uint64_t used_bytes() const { return prefixes_.bytes_in_use(); }

private:
  void release(CacheId id);
  std::optional<Tensor> prepare(Task& task);
  Tensor compute(std::span<const Task> tasks);
  void keep_prefixes(std::span<const Task> steps, const Tensor& output);

  Engine engine_;
  std::size_t page_bytes_;
  CacheLedger ledger_;
  WaitingRoom waiting_;
  bool keeps_prefixes_;
  PrefixCache prefixes_;
  FindWeights find_weights_;
};

/// How many blocks a second one token passes through: the best of a few short tries.
float measure_speed(const Model& model, const Device::Weights& blocks);

}  // namespace floret
