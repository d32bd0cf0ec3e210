#pragma once

#include <filesystem>
#include <memory>

#include "runtime/checkpoint/repository.hpp"

namespace floret {

/// Its files are never touched, so `max_disk` bears only on what is packed from them.
std::shared_ptr<Repository> open_folder(const std::filesystem::path& folder,
                                        std::optional<std::uint64_t> max_disk = {});

}  // namespace floret
