#pragma once

#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "runtime/base/tensor.hpp"
#include "runtime/checkpoint/repository.hpp"
#include "runtime/model/model_shape.hpp"

namespace floret {

/// A model's config and safetensors weights. Opening reads headers; tensors come when asked for.
/// Safe to use from several threads.
class Checkpoint {
public:
  struct Entry {
    DType dtype;
    Shape shape;
  };

  /// Refuses a truncated, corrupt, pickle-only or GGUF checkpoint, naming the file.
  explicit Checkpoint(std::shared_ptr<Repository> repository);
  ~Checkpoint();

  Repository& repository() const;
  const nlohmann::json& config() const;

  /// The model's identity, in hex: a digest of its config and of samples of its weights.
  std::string digest() const;
  /// Every id that config.json or generation_config.json says ends a text.
  std::vector<TokenId> end_tokens() const;

  /// Refuses a tensor that is there, but of a type that Floret does not compute with.
  std::optional<Entry> find(const std::string& name) const;
  /// Tells this copy of a tensor from any other, and from itself before an edit. The digest,
  /// which only samples, cannot.
  std::string edition(const std::string& name) const;
  /// Downloads what is missing of these tensors, in as few requests as it can.
  DiskHold prefetch(std::span<const std::string> names) const;
  /// As a repository's, for the bytes of these tensors.
  [[nodiscard]] DiskHold hold(std::span<const std::string> names) const;
  CacheShare share_of_cache(std::span<const std::string> names) const;
  /// Maps a tensor, read-only, until the last copy of the result is gone. The bytes lie where the
  /// file has them, so they may be unaligned.
  Tensor map(const std::string& name) const;

private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace floret
