#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <vector>

#include "kernels/engine.hpp"
#include "runtime/base/units.hpp"

namespace floret {

/// A model's embeddings and head, for any number of threads. Hidden states that arrive together
/// share one pass over the head's weights, which changes no bit of their logits.
class SharedEnds {
public:
  explicit SharedEnds(const Model& model, const AdapterPart& adapter = {});

  Tensor embed(std::span<const TokenId> ids, int position);
  Tensor embed(const Tensor& vectors, int position);
  /// Of the hidden states that `await` returns. Until it does, others' passes wait a moment for it.
  Tensor logits(const std::function<Tensor()>& await);

private:
  struct Request {
    Tensor hidden;
    std::promise<Tensor> logits;
  };

  Tensor expect(const std::function<Tensor()>& await);
  std::vector<Request> gather();
  void answer(std::vector<Request> requests);

  std::shared_ptr<const Ends> ends_;

  // An engine of its own, so that a session's next step does not wait for others' logits.
  std::mutex embedding_;
  Engine embedder_;

  std::mutex passing_;
  Engine head_;
  Duration fastest_pass_{};

  std::mutex mutex_;
  std::condition_variable all_here_;
  int expected_ = 0;
  std::vector<Request> waiting_;
};

}  // namespace floret
