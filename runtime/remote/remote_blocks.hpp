#pragma once

#include <future>
#include <memory>
#include <string>
#include <vector>

#include "runtime/remote/inference_session.hpp"
#include "runtime/remote/training_call.hpp"

namespace floret {

/// A range of a model's blocks, computed by whichever nodes serve them. Any thread may use it.
class RemoteBlocks {
public:
  RemoteBlocks(std::shared_ptr<Swarm> swarm, ModelCard model, BlockRange blocks,
               RemoteAdapter adapter = {});

  const ModelCard& model() const { return model_; }
  BlockRange blocks() const { return blocks_; }
  /// The route that a session would take now. It waits for one as a session does.
  std::vector<Leg> fastest_legs(const std::stop_token& stop = {}) const;

  /// [rows, tokens, hidden] in and out. The nodes keep nothing.
  Tensor forward(const Tensor& input) const;
  /// The gradient of the input, given that of the output. The weights never change.
  Tensor backward(const Tensor& input, const Tensor& output_gradient) const;

  /// Rows of any lengths, one after another: [tokens, hidden] in and out.
  Tensor forward(std::span<const int> lengths, const Tensor& input) const;
  /// The same, for a backward pass to follow.
  Trace trace(std::span<const int> lengths, const Tensor& input) const;
  Gradients backward(Trace trace, const Tensor& output_gradient) const;
  void set_pass_options(PassOptions options) { pass_options_ = std::move(options); }

  InferenceSession open_session(SessionOptions options = {}) const;

private:
  Trace go_forward(std::span<const int> lengths, const Tensor& input, bool keep) const;

  std::shared_ptr<Swarm> swarm_;
  ModelCard model_;
  BlockRange blocks_;
  RemoteAdapter adapter_;
  PassOptions pass_options_;
};

/// "DIGEST.INDEX"
std::string block_uid(std::string_view model_digest, int block);

/// For each uid, its block if some node serves it under a record that lasts `lasting` more.
std::vector<std::optional<RemoteBlocks>> find_blocks(const std::shared_ptr<Swarm>& swarm,
                                                     const std::vector<std::string>& uids,
                                                     Duration lasting = {});
std::future<std::vector<std::optional<RemoteBlocks>>> find_blocks_async(
    std::shared_ptr<Swarm> swarm, std::vector<std::string> uids, Duration lasting = {});

}  // namespace floret
