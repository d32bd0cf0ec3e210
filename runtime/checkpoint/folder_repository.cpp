#include "runtime/checkpoint/folder_repository.hpp"

#include <algorithm>
#include <utility>

#include "runtime/base/error.hpp"
#include "runtime/checkpoint/unreadable.hpp"

namespace floret {
namespace {

namespace fs = std::filesystem;

class FolderRepository final : public Repository {
public:
  FolderRepository(fs::path folder, std::optional<std::uint64_t> max_disk)
      : folder_(std::move(folder)), max_disk_(max_disk) {}

  std::string name() const override {
    return (fs::absolute(folder_) / "").lexically_normal().parent_path().filename();
  }
  std::string revision() const override { return {}; }
  std::optional<std::uint64_t> max_disk() const override { return max_disk_; }
  std::string describe(const std::string& file) const override { return folder_ / file; }

  std::optional<std::uint64_t> size(const std::string& file) override {
    std::error_code error;
    const std::uint64_t bytes = fs::file_size(local_path(file), error);
    if (error == std::errc::no_such_file_or_directory) return std::nullopt;
    if (error) throw Unreadable(describe(file), error.message());
    return bytes;
  }

  std::vector<std::string> list() override {
    std::vector<std::string> files;
    std::error_code lists_nothing;
    for (const auto& entry : fs::directory_iterator(folder_, lists_nothing)) {
      files.push_back(entry.path().filename());
    }
    std::ranges::sort(files);
    return files;
  }

  DiskHold fetch(std::span<const FileRange>) override { return {}; }
  DiskHold hold(std::span<const FileRange>) override { return {}; }
  CacheShare share_of_cache(std::span<const FileRange>) override { return {}; }
  fs::path local_path(const std::string& file) override { return folder_ / file; }

  std::vector<std::string> peek(std::span<const FileRange> parts) override {
    std::vector<std::string> contents;
    for (const FileRange& part : parts) contents.push_back(read_part(part));
    return contents;
  }

  std::string remember(const std::string&, const std::function<std::string()>& compute) override {
    return compute();
  }

private:
  fs::path folder_;
  std::optional<std::uint64_t> max_disk_;
};

}  // namespace

std::shared_ptr<Repository> open_folder(const fs::path& folder,
                                        std::optional<std::uint64_t> max_disk) {
  return std::make_shared<FolderRepository>(folder, max_disk);
}

}  // namespace floret
