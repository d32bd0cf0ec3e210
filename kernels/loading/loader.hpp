#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/loading/supplies.hpp"
#include "kernels/ops/feed_forward.hpp"
#include "kernels/ops/packed_adapter.hpp"
#include "kernels/ops/token_columns.hpp"
#include "runtime/checkpoint/checkpoint.hpp"

namespace floret {

class ThreadPool;

/// How a checkpoint stores a linear layer.
struct Stored {
  bool bias = false;
  bool inputs_first = false;  ///< [inputs, outputs], as GPT-2's Conv1D has it.
  Interleaving interleaving;
};

/// What a family calls a mixture, and the matrices of each of its experts.
struct MixtureNames {
  std::string module;
  std::string gate;
  std::string up;
  std::string down;
};

/// Gives a family its weights by name, and refuses a missing or wrongly shaped tensor.
///
/// Whatever is loaded is built twice. The first time is a survey: it reads only headers, returns
/// empty weights, and learns what to download and how much memory to reserve, in one piece.
class Loader {
public:
  /// A module, which is a tensor's name without ".weight" or ".bias".
  struct Part {
    std::string module;
    int outputs;
  };

  /// Begins a survey. A name may have `prefix` before it. Without a `type`, a matrix keeps its own.
  Loader(const Checkpoint& checkpoint, std::string prefix, std::optional<WeightType> type);

  /// Ends the survey, and fetches what it found. From here on weights are real.
  /// With a device, linear layers and norms become resident there.
  void start_packing(ThreadPool& pool, std::optional<DeviceName> device = {});

  /// The memory that the weights asked for take.
  std::size_t bytes() const { return matrix_bytes_ + vector_bytes_; }
  /// What a token reads of them: of a mixture's experts, only those that it chooses.
  std::size_t bytes_per_token() const { return bytes() - unchosen_bytes_; }
  /// The type of the first matrix asked for.
  WeightType first_type() const { return first_type_.value_or(WeightType::f32); }
  /// What they are read from.
  const Supplies& supplies() const { return supplies_; }
  /// The linear layers asked for.
  const std::vector<Site>& sites() const { return sites_; }

  /// Names from here on are relative to `scope`, such as "layers.3.".
  void enter(std::string scope) { scope_ = std::move(scope); }

  /// One layer that computes the outputs of several, side by side.
  Linear fused(const std::vector<Part>& parts, int inputs, Stored stored = {});
  Linear linear(const std::string& module, int inputs, int outputs, Stored stored = {});
  /// The router and the experts, which may be stored one by one or stacked.
  Mixture mixture(const MixtureNames& names, int experts, int chosen, int width, int inner,
                  Activation activation);
  /// One column for each token.
  TokenColumns vocabulary(const std::string& module, int width, int tokens);
  /// Columns that are only looked up, and too few to be worth quantizing.
  PackedMatrix table(const std::string& module, int width, int columns);
  Norm norm(const std::string& module, Norm::Kind kind, int width, float epsilon);

  bool has(const std::string& module) const;
  /// Whether two modules have the same weights. A survey cannot tell, and says no.
  bool same(const std::string& module, const std::string& other);

private:
  struct Found {
    std::string name;
    DType dtype;
  };

  /// Some of a tensor's outputs.
  struct Columns {
    Found tensor;
    std::int64_t first;
    int count;
  };

  std::string resolve(const std::string& name) const;
  Found require(const std::string& name, const Shape& shape);
  Columns whole(const std::string& module, int inputs, int outputs, const Stored& stored = {});
  /// In main memory, and without its bias.
  Linear assemble(const std::vector<Part>& parts, const std::vector<Columns>& columns, int inputs,
                  const Stored& stored, std::optional<WeightType> wanted);
  std::vector<float> read_bias(const std::vector<Part>& parts, const Stored& stored);
  std::vector<float> read_vector(const std::string& name, int size);
  PackedMatrix matrix(const std::vector<Columns>& parts, int inputs, const Stored& stored,
                      std::optional<WeightType> wanted);
  std::optional<WeightType> unquantized_type() const;
  PackedMatrix allocate(WeightType type, int inputs, int outputs);
  void pack(const Columns& columns, const Stored& stored, int first, PackedMatrix& matrix);

  const Checkpoint& checkpoint_;
  std::string prefix_;
  std::string scope_;
  std::optional<WeightType> type_;
  std::optional<WeightType> first_type_;
  Supplies supplies_{checkpoint_};
  DiskHold supplies_held_;
  std::vector<Site> sites_;
  std::size_t matrix_bytes_ = 0;
  std::size_t vector_bytes_ = 0;
  std::size_t unchosen_bytes_ = 0;
  ThreadPool* pool_ = nullptr;  ///< Null during the survey.
  std::optional<DeviceName> device_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace floret
