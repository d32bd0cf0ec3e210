#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/checkpoint/byte_range.hpp"
#include "runtime/checkpoint/disk_hold.hpp"

namespace floret {

struct FileRange {
  std::string file;
  ByteRange range;
};

/// Whether a file name is relative and cannot lead out of the folder that it is joined to.
bool stays_inside(std::string_view file);

/// How a repository uses Floret's cache on the disk.
struct CacheOptions {
  std::optional<std::uint64_t> max_disk;
  /// Hears of bytes as they arrive, on any thread.
  std::function<void(std::uint64_t)> on_download;
};

/// What some bytes of a model take of that cache. Those that lie elsewhere take nothing.
struct CacheShare {
  std::uint64_t bytes = 0;
  std::uint64_t missing = 0;  ///< Those of them that are yet to be downloaded.
};

/// Where a model's files come from: a folder, or one revision on the Hub. Safe to use from
/// several threads.
class Repository {
public:
  /// `model` is a folder or org/name[@revision]. A stop request ends downloads with Fault::gone.
  static std::shared_ptr<Repository> open(const std::string& model, std::stop_token stop = {},
                                          CacheOptions cache = {});

  virtual ~Repository() = default;

  /// The Hub id without its revision, or the folder's own name.
  virtual std::string name() const = 0;
  /// The commit, or empty for a folder.
  virtual std::string revision() const = 0;
  virtual std::optional<std::uint64_t> max_disk() const = 0;
  /// A whole small file, such as tokenizer.json, or nothing if the model has none.
  virtual std::optional<std::string> read(const std::string& file);
  /// How to name one of its files in a message.
  virtual std::string describe(const std::string& file) const = 0;

  /// A file's size, or nothing if the model has no such file.
  virtual std::optional<std::uint64_t> size(const std::string& file) = 0;
  /// The model's files, as far as they can be listed. Only good for explaining an error.
  virtual std::vector<std::string> list() = 0;
  /// Makes these bytes readable, at their own offsets, in the files that `local_path` names.
  /// They may turn to zeros once the hold has ended.
  [[nodiscard]] virtual DiskHold fetch(std::span<const FileRange> parts) = 0;
  /// Holds them without fetching them.
  [[nodiscard]] virtual DiskHold hold(std::span<const FileRange> parts) = 0;
  virtual CacheShare share_of_cache(std::span<const FileRange> parts) = 0;
  virtual std::filesystem::path local_path(const std::string& file) = 0;
  /// Many small parts at once. Unlike `fetch`, it does not keep them.
  virtual std::vector<std::string> peek(std::span<const FileRange> parts) = 0;
  /// What `compute` returns. Files that can never change need it computed only once.
  virtual std::string remember(const std::string& key,
                               const std::function<std::string()>& compute) = 0;

  /// Fetches a header or a small file, and returns its bytes.
  virtual std::string read_part(const FileRange& part);
};

}  // namespace floret
