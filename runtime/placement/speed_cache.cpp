#include "runtime/placement/speed_cache.hpp"

#include <cmath>
#include <fstream>

#include "runtime/base/environment.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/version.hpp"

namespace floret {

// Machines may share a home folder.
SpeedCache::SpeedCache(const ModelCard& model, const Arithmetic& arithmetic, int threads)
    : file_(cache_home() / "speed-1" /
            fmt::format("{}-{}-{}-{}-{}-{}-{}", host_name(), release_version(), model.digest,
                        arithmetic.weights, arithmetic.device, arithmetic.kernels, threads)) {}

std::optional<float> SpeedCache::load() const {
  float speed = 0;
  if (std::ifstream(file_) >> speed && std::isfinite(speed) && speed > 0) return speed;
  return std::nullopt;
}

void SpeedCache::save(float blocks_per_second) const {
  try {
    write_file(file_, fmt::format("{}\n", blocks_per_second));
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
}

}  // namespace floret
