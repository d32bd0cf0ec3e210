#pragma once

#include <filesystem>
#include <optional>

#include "runtime/base/files.hpp"

namespace floret {

/// Keeps a folder for as long as the result lives, or gives nothing if another has it.
/// Refuses a folder that cannot be written.
std::optional<Descriptor> lock_folder(const std::filesystem::path& folder);

/// Removes what killed writers left in a folder that nobody is writing to.
void remove_drafts(const std::filesystem::path& folder);

}  // namespace floret
