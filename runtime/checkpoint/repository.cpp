#include "runtime/checkpoint/repository.hpp"

#include <algorithm>
#include <utility>

#include "runtime/base/error.hpp"
#include "runtime/base/text_file.hpp"
#include "runtime/checkpoint/folder_repository.hpp"
#include "runtime/hub/hub_repository.hpp"

namespace floret {

bool stays_inside(std::string_view file) {
  const std::filesystem::path path(file);
  return path.has_filename() && path.filename() != "." &&
         file.find('\0') == std::string_view::npos && path.is_relative() &&
         std::ranges::none_of(path, [](const auto& part) { return part == ".."; });
}

std::shared_ptr<Repository> Repository::open(const std::string& model, std::stop_token stop,
                                             CacheOptions cache) {
  std::error_code counts_as_absent;
  if (std::filesystem::is_directory(model, counts_as_absent)) {
    return open_folder(model, cache.max_disk);
  }
  if (model.ends_with(".gguf")) {
    refuse("{} is a GGUF file, which Floret does not read; use the model's safetensors release",
           model);
  }
  if (std::filesystem::is_regular_file(model, counts_as_absent)) {
    refuse("{} is a file; name the folder that holds config.json and the weights", model);
  }
  const auto id = HubId::parse(model);
  if (!id) refuse("there is no folder '{}', nor is that a Hub id like org/name[@revision]", model);
  return open_on_hub(*id, HubSettings::from_environment(), std::move(stop), std::move(cache));
}

std::optional<std::string> Repository::read(const std::string& file) {
  const auto bytes = size(file);
  if (!bytes) return std::nullopt;
  if (*bytes > default_read_limit) {
    refuse("{} is larger than {} bytes", describe(file), default_read_limit);
  }
  std::string content = decode_text(read_part({file, {0, *bytes}}), describe(file));
  if (content.starts_with("version https://git-lfs")) {
    refuse("{} is a git-lfs pointer, not the file itself; run 'git lfs pull'", describe(file));
  }
  return content;
}

std::string Repository::read_part(const FileRange& part) {
  const DiskHold held = fetch({&part, 1});
  return read_range(local_path(part.file), part.range);
}

}  // namespace floret
