#pragma once

#include <filesystem>
#include <memory>

#include "runtime/checkpoint/repository.hpp"

namespace floret {

std::shared_ptr<Repository> open_folder(const std::filesystem::path& folder);

}  // namespace floret
