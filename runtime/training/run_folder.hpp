#pragma once

#include <filesystem>
#include <fstream>

#include <nlohmann/json_fwd.hpp>

#include "runtime/base/files.hpp"

namespace floret {

/// The folder that a run writes to, which it keeps from other trainers.
class RunFolder {
public:
  /// Makes it if need be. Refuses one that holds anything, unless it is to be resumed.
  RunFolder(std::filesystem::path path, bool resume);
  /// Removes a folder that it made and never wrote to.
  ~RunFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path checkpoint() const { return path_ / "checkpoint.safetensors"; }

  /// Drops the metrics of steps after this one, and with a negative one all.
  void keep_metrics_through(std::int64_t step);
  /// Appends a line, at once.
  void add_metrics(const nlohmann::ordered_json& line);

private:
  std::filesystem::path metrics() const { return path_ / "metrics.jsonl"; }

  std::filesystem::path path_;
  bool made_ = false;
  Descriptor lock_;
  std::ofstream metrics_;
};

}  // namespace floret
