#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "kernels/engine.hpp"

namespace floret::test {

std::shared_ptr<const Checkpoint> open_checkpoint(const std::filesystem::path& folder);

/// The names of those that transformers has computed something for.
std::vector<std::string> all_fixtures();
/// What transformers computed for a fixture. [batch, tokens, hidden] comes as [rows, hidden].
Tensor expected(const std::string& fixture_name, const std::string& tensor);
std::vector<TokenId> expected_ids(const std::string& fixture_name);

/// Normally distributed.
Tensor random_tensor(Shape shape, unsigned seed, float deviation = 1);
/// Infinite if the shapes differ, or either holds a NaN.
float largest_difference(const Tensor& a, const Tensor& b);
bool same_bits(const Tensor& a, const Tensor& b);

/// LoRA on every layer, and a prompt.
AdapterPart random_part(const Model& model, int block, int rank, unsigned seed);
BlockAdapters random_adapter(const Model& model, int rank, unsigned seed);

/// A whole model in one engine. On a GPU it has no ends.
struct Loaded {
  static constexpr PageId cache_pages = 256;

  explicit Loaded(const std::filesystem::path& folder, ComputeOptions options = {});

  /// Page tables for a new sequence. No two of its pages are neighbours in the cache.
  CachedRow open_row(int length);
  /// Steps `row` through the tokens [begin, end) of its sequence, which `hidden` holds.
  Tensor step(CachedRow row, const Tensor& hidden, int begin, int end);
  /// Runs one sequence through all the blocks.
  Tensor forward(const Tensor& hidden);
  Tensor logits(std::span<const TokenId> ids);

  Model model;
  Engine engine;
  std::vector<std::shared_ptr<const Block>> blocks;
  std::shared_ptr<const Ends> ends;
  PageId pages_taken = 0;
};

/// Sets FLORET_INSTRUCTION_SET for as long as it lives. An empty name means the fastest set.
class ForcedInstructionSet {
public:
  explicit ForcedInstructionSet(const std::string& name);
  ForcedInstructionSet(const ForcedInstructionSet&) = delete;
  ForcedInstructionSet& operator=(const ForcedInstructionSet&) = delete;
  ~ForcedInstructionSet();

private:
  std::string before_;
};

/// Every set that this processor has.
std::vector<std::string> instruction_sets();

}  // namespace floret::test
