#include "tests/kernels/harness.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <random>

#include "kernels/simd/instruction_set.hpp"
#include "tests/support/fixtures.hpp"

namespace floret::test {
namespace {

constexpr const char* set_variable = "FLORET_INSTRUCTION_SET";

void set_instruction_set(const std::string& name) {
  setenv(set_variable, name.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): between passes only
}

}  // namespace

std::shared_ptr<const Checkpoint> open_checkpoint(const std::filesystem::path& folder) {
  return std::make_shared<Checkpoint>(Repository::open(folder));
}

std::vector<std::string> all_fixtures() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(fixture("llama").parent_path())) {
    if (std::filesystem::exists(entry.path() / "expected"))
      names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

Tensor expected(const std::string& fixture_name, const std::string& tensor) {
  Tensor stored = open_checkpoint(fixture(fixture_name) / "expected")->map(tensor).clone();
  if (stored.shape().size() < 3) return stored;
  return stored.reshape({stored.size(0) * stored.size(1), stored.size(2)});
}

std::vector<TokenId> expected_ids(const std::string& fixture_name) {
  const Tensor ids = expected(fixture_name, "ids");
  return {ids.floats().begin(), ids.floats().end()};
}

Tensor random_tensor(Shape shape, unsigned seed, float deviation) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal(0, deviation);
  Tensor tensor(DType::f32, std::move(shape));
  for (float& value : tensor.floats()) value = normal(generator);
  return tensor;
}

float largest_difference(const Tensor& a, const Tensor& b) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  if (a.shape() != b.shape()) return infinity;
  const float* other = b.floats().data();
  float largest = 0;
  for (const float value : a.floats()) {
    const float difference = std::fabs(value - *other++);
    if (std::isnan(difference)) return infinity;
    largest = std::max(largest, difference);
  }
  return largest;
}

bool same_bits(const Tensor& a, const Tensor& b) {
  return largest_difference(a, b) == 0 && std::ranges::equal(a.bytes(), b.bytes());
}

AdapterPart random_part(const Model& model, int block, int rank, unsigned seed) {
  const ModelLayers layers = model.layers();
  AdapterLayout layout{rank, layers.hidden_size};
  for (const Layer& layer : layers.blocks[block]) {
    layout.low_ranks.push_back({layer.name, layer.inputs, layer.outputs, rank, 0.5F});
  }
  return {layout, random_tensor({layout.size()}, seed + block, 0.1F)};
}

BlockAdapters random_adapter(const Model& model, int rank, unsigned seed) {
  BlockAdapters parts;
  for (int block = 0; block < model.shape().num_blocks; ++block) {
    parts.push_back(model.pack_adapter(block, random_part(model, block, rank, seed)).packed);
  }
  return parts;
}

Loaded::Loaded(const std::filesystem::path& folder, ComputeOptions options)
    : model(open_checkpoint(folder), options), engine(model, cache_pages) {
  if (options.device.is_cpu()) ends = model.load_ends();
  for (int i = 0; i < model.shape().num_blocks; ++i) blocks.push_back(model.load_block(i));
}

CachedRow Loaded::open_row(int length) {
  CachedRow row{.tables = std::vector<PageTable>(blocks.size())};
  for (PageTable& table : row.tables) {
    for (int position = 0; position < length; position += page_tokens) {
      table.push_back(pages_taken++ * 37 % cache_pages);
    }
  }
  REQUIRE(pages_taken <= cache_pages);
  return row;
}

Tensor Loaded::step(CachedRow row, const Tensor& hidden, int begin, int end) {
  row.position = begin;
  row.count = end - begin;
  return engine.step(blocks, hidden.slice(begin, end), {&row, 1});
}

Tensor Loaded::forward(const Tensor& hidden) {
  return engine.forward(blocks, hidden, std::vector{static_cast<int>(hidden.size(0))});
}

Tensor Loaded::logits(std::span<const TokenId> ids) {
  return engine.logits(*ends, forward(engine.embed(*ends, ids, 0)));
}

ForcedInstructionSet::ForcedInstructionSet(const std::string& name)
    : before_(environment(set_variable).value_or("")) {
  set_instruction_set(name);
}

ForcedInstructionSet::~ForcedInstructionSet() { set_instruction_set(before_); }

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet* set : supported_sets()) names.emplace_back(set->name);
  return names;
}

}  // namespace floret::test
