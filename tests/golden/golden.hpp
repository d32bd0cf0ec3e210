#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <numeric>
#include <vector>

#include "runtime/base/environment.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/tensor.hpp"
#include "runtime/net/keys.hpp"
#include "tests/support/checks.hpp"

// Files that releases have written. docs/compatibility.md says how to add one.
namespace floret::test {

using Maker = std::function<void(const std::filesystem::path&)>;

/// A file or folder, such as "0.1.0/wire/ping.bin". With FLORET_ADD_GOLDEN set, `make` writes one
/// that is absent; one that is there is never written.
inline std::filesystem::path golden(const std::string& name, const Maker& make = {}) {
  auto path = std::filesystem::path(FLORET_GOLDEN) / name;
  if (make && !exists(path) && environment("FLORET_ADD_GOLDEN")) make(path);
  REQUIRE_MESSAGE(exists(path), name, " is missing; see docs/compatibility.md");
  return path;
}

inline std::string golden_bytes(const std::string& name, std::string_view today) {
  return read_file(golden(name, [&](const auto& file) { write_file(file, today); }));
}

/// For readers that lock, or write, what they open.
struct GoldenCopy : TemporaryFolder {
  explicit GoldenCopy(const std::string& name, const Maker& make = {}) {
    copy(golden(name, make), path(), std::filesystem::copy_options::recursive);
  }
};

/// The tests' keys protect nothing: their bytes count up.
inline Key counting_key(std::uint8_t from) {
  Key key;
  std::iota(key.begin(), key.end(), from);
  return key;
}

inline SwarmKey test_swarm() { return SwarmKey(counting_key(0)); }
inline Identity test_identity() { return Identity(counting_key(32)); }

inline Tensor tensor_of(Shape shape, const std::vector<float>& values) {
  Tensor tensor = Tensor::zeros(std::move(shape));
  REQUIRE(tensor.floats().size() == values.size());
  std::ranges::copy(values, tensor.floats().begin());
  return tensor;
}

inline std::vector<float> values_of(const Tensor& tensor) {
  return {tensor.floats().begin(), tensor.floats().end()};
}

}  // namespace floret::test
