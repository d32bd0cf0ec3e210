#include "runtime/checkpoint/digest.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/hasher.hpp"

namespace floret {
namespace {

using nlohmann::json;
using Names = std::vector<std::string>;

constexpr std::size_t max_samples = 512;
constexpr std::uint64_t sample_bytes = 512;

constexpr auto incidental_keys = std::to_array<std::string_view>(
    {"dtype", "name_or_path", "torch_dtype", "transformers.js_config", "transformers_version",
     "use_cache"});

// Spelled out here, since how a JSON library prints a value may change between its releases.
std::string canonical(const json& leaf) {
  if (leaf.is_number()) return fmt::format("{:.17g}", leaf.get<double>());
  if (leaf.is_string()) return '"' + leaf.get<std::string>();
  return leaf.dump();
}

void add_config(Hasher& hasher, const json& config) {
  json kept = json::object();
  for (const auto& [key, value] : config.get_ref<const json::object_t&>()) {
    if (!key.starts_with('_') && std::ranges::count(incidental_keys, key) == 0) kept[key] = value;
  }
  const json leaves = kept.flatten();
  for (const auto& [pointer, leaf] : leaves.get_ref<const json::object_t&>()) {
    hasher.add(pointer);
    hasher.add(canonical(leaf));
  }
}

Names evenly(const Names& names, std::size_t count) {
  if (names.size() <= count) return names;
  Names chosen(count);
  for (std::size_t i = 0; i < count; ++i) chosen[i] = names[i * names.size() / count];
  return chosen;
}

// A fine-tune may change only one role, such as every q_proj, and one stride over all the names
// could step over it in each block. So each role gets its share.
Names choose_samples(const StoredTensors& tensors) {
  std::map<std::string, Names> roles;
  for (const auto& [name, tensor] : tensors) {
    std::string role = name;
    std::erase_if(role, [](char c) { return c >= '0' && c <= '9'; });
    roles[role].push_back(name);
  }
  const std::size_t share = tensors.size() <= max_samples
                                ? max_samples
                                : std::max<std::size_t>(1, max_samples / roles.size());
  Names chosen;
  for (const auto& [role, names] : roles) {
    std::ranges::copy(evenly(names, share), std::back_inserter(chosen));
  }
  return evenly(chosen, max_samples);
}

// The middle, since the first and last rows of an embedding are often padding.
FileRange sample_of(const StoredTensor& tensor) {
  const ByteRange whole = tensor.place.range;
  const std::uint64_t size = std::min(whole.size(), sample_bytes);
  const std::uint64_t begin = whole.begin + (whole.size() - size) / 2;
  return {tensor.place.file, {begin, begin + size}};
}

}  // namespace

std::string compute_digest(const json& config, const StoredTensors& tensors,
                           Repository& repository) {
  Hasher hasher;
  hasher.add(digest_recipe);
  add_config(hasher, config);
  for (const auto& [name, tensor] : tensors) {
    hasher.add(name);
    hasher.add(tensor.type);
    hasher.add(fmt::format("{}", fmt::join(tensor.shape, ",")));
  }
  std::vector<FileRange> samples;
  for (const std::string& name : choose_samples(tensors)) {
    samples.push_back(sample_of(tensors.at(name)));
  }
  for (const std::string& sample : repository.peek(samples)) hasher.add(sample);
  return hasher.finish();
}

}  // namespace floret
