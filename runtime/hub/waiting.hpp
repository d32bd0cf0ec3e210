#pragma once

#include <filesystem>
#include <stop_token>

#include <fcntl.h>

#include "runtime/base/files.hpp"
#include "runtime/base/units.hpp"
#include "runtime/checkpoint/byte_range.hpp"

namespace floret {

/// Fails with Fault::gone if a stop was requested.
void check_not_stopped(std::stop_token stop);

/// Sleeps, but fails as soon as a stop is requested.
void pause_for(Duration duration, std::stop_token stop);

/// A request to fcntl. The range must not be empty, which would mean the rest of the file.
struct flock lock_on(ByteRange range, short type);

/// Takes turns over a range of a file with other threads and processes, until the result is closed
/// or its process dies. A turn only saves work from being done twice, so this returns without one
/// where files cannot be locked, or when a frozen holder outlasts `patience`.
[[nodiscard]] Descriptor take_turn(const std::filesystem::path& path, ByteRange range,
                                   Duration patience, std::stop_token stop);

}  // namespace floret
