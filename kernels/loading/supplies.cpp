#include "kernels/loading/supplies.hpp"

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/hub/disk_cap.hpp"

namespace floret {

void Supplies::add_matrix(const std::string& name, WeightType type, std::size_t bytes,
                          std::vector<std::string> sources) {
  if (is_quantized(type)) {
    matrices_[name] = {bytes, std::move(sources)};
  } else {
    tensors_.insert(sources.begin(), sources.end());
  }
}

Supplies::Sizes Supplies::sizes() const {
  const auto share_of = [&](const std::set<std::string>& names) {
    return checkpoint_->share_of_cache(std::vector(names.begin(), names.end())).bytes;
  };
  std::set<std::string> all = tensors_;
  for (const auto& [name, matrix] : matrices_) {
    all.insert(matrix.sources.begin(), matrix.sources.end());
  }
  return {.unpacked = share_of(all),
          .packed = share_of(tensors_) + matrix_bytes(),
          .to_download = checkpoint_->share_of_cache(wanted_tensors()).missing};
}

// The matrices first, or they might be evicted just after they were seen.
DiskHold Supplies::hold() const {
  const DiskHold matrices = hold_matrices();
  return hold_all({matrices, checkpoint_->hold(wanted_tensors())});
}

DiskHold Supplies::gather() {
  std::vector<DiskHold> holds{hold_matrices()};
  holds.push_back(checkpoint_->prefetch(wanted_tensors()));
  if (!has_matrices()) return hold_all(std::move(holds));
  const Repository& repository = checkpoint_->repository();
  const DiskCap::Write write{uses_of_packed(folder()), RangeSet({0, matrix_bytes()})};
  try {
    const DiskCap cap(repository.max_disk());
    holds.push_back(cap.reserve({&write, 1}, "packing " + repository.name(), {}));
    has_room_ = true;
  } catch (const Error& error) {
    if (!is_packed()) log::info("the next load will quantize again: {}", error.what());
  }
  return hold_all(std::move(holds));
}

bool Supplies::load(const std::string& matrix, std::span<std::byte> bytes) const {
  return matrices_.contains(matrix) && cache_of(matrix).load(bytes);
}

void Supplies::save(const std::string& matrix, std::span<const std::byte> bytes) const {
  if (has_room_ && matrices_.contains(matrix)) cache_of(matrix).save(bytes);
}

std::filesystem::path Supplies::folder() const {
  Repository& repository = checkpoint_->repository();
  std::string origin = repository.revision();
  if (origin.empty()) {
    const auto place = std::filesystem::absolute(repository.local_path("config.json"));
    origin = fmt::format("{:x}", hash_value(place));
  }
  const std::string name = std::filesystem::path(repository.name()).filename();
  return packed_home() / (name + "-" + origin) / matrices_.begin()->first;
}

PackedCache Supplies::cache_of(const std::string& matrix) const {
  std::string edition;
  for (const std::string& source : matrices_.at(matrix).sources) {
    edition += checkpoint_->edition(source) + " ";
  }
  // The config decides which of a tensor's columns go where.
  return {folder() / matrix, edition + checkpoint_->config().dump()};
}

DiskHold Supplies::hold_matrices() const {
  return has_matrices() ? uses_of_packed(folder()).hold(RangeSet({0, 1})) : nullptr;
}

std::uint64_t Supplies::matrix_bytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [name, matrix] : matrices_) bytes += PackedCache::disk_bytes(matrix.bytes);
  return bytes;
}

std::vector<std::string> Supplies::wanted_tensors() const {
  std::set<std::string> wanted = tensors_;
  for (const auto& [name, matrix] : matrices_) {
    if (PackedCache::holds(folder() / name, matrix.bytes)) continue;
    wanted.insert(matrix.sources.begin(), matrix.sources.end());
  }
  return {wanted.begin(), wanted.end()};
}

}  // namespace floret
