#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "kernels/loading/packed_cache.hpp"
#include "runtime/checkpoint/checkpoint.hpp"
#include "runtime/model/weight_type.hpp"

namespace floret {

/// What one block, or a model's ends, is loaded from: tensors of the checkpoint, and the packed
/// matrices that stand in for some of them once they have been made.
class Supplies {
public:
  /// Of Floret's own cache, so without a folder's files or those of the Hub's client.
  struct Sizes {
    std::uint64_t unpacked = 0;
    std::uint64_t packed = 0;  ///< With the tensors that no matrix stands in for.
    std::uint64_t to_download = 0;
  };

  explicit Supplies(const Checkpoint& checkpoint) : checkpoint_(&checkpoint) {}

  /// One that every load reads.
  void add_tensor(const std::string& name) { tensors_.insert(name); }
  /// Only a quantized one is worth keeping.
  void add_matrix(const std::string& name, WeightType type, std::size_t bytes,
                  std::vector<std::string> sources);

  bool has_matrices() const { return !matrices_.empty(); }
  /// Whether every matrix that could stand in for a tensor is on the disk.
  bool is_packed() const { return wanted_tensors().size() == tensors_.size(); }
  Sizes sizes() const;

  /// Holds what a load would read now, be it there yet or not.
  [[nodiscard]] DiskHold hold() const;
  /// Also downloads it, and makes room for the matrices that are missing.
  [[nodiscard]] DiskHold gather();

  /// False unless that matrix was kept before.
  [[nodiscard]] bool load(const std::string& matrix, std::span<std::byte> bytes) const;
  /// Does nothing if `gather` found no room.
  void save(const std::string& matrix, std::span<const std::byte> bytes) const;

private:
  struct Matrix {
    std::size_t bytes;
    std::vector<std::string> sources;
  };

  std::filesystem::path folder() const;
  PackedCache cache_of(const std::string& matrix) const;
  DiskHold hold_matrices() const;
  std::uint64_t matrix_bytes() const;
  std::vector<std::string> wanted_tensors() const;

  const Checkpoint* checkpoint_;
  std::set<std::string> tensors_;
  std::map<std::string, Matrix> matrices_;
  bool has_room_ = false;
};

}  // namespace floret
