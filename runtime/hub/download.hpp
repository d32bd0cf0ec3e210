#pragma once

#include <span>
#include <stop_token>
#include <string>

#include "runtime/hub/partial_file.hpp"
#include "runtime/hub/remote_model.hpp"

namespace floret {

/// Bytes that a local copy lacks.
struct Shortfall {
  PartialFile copy;
  FileRange part;
};

/// Who follows a download, besides the user.
struct Audience {
  std::string model;
  std::function<void(std::uint64_t)> on_bytes;  ///< May be empty.
};

/// Downloads them over a few connections, leaving to other processes what they are already at.
void download(RemoteModel& remote, std::span<const Shortfall> shortfalls, const Audience& audience,
              std::stop_token stop);

/// The same for a server that ignores ranges: each shortfall is a whole file, in one request.
void download_whole(RemoteModel& remote, std::span<const Shortfall> shortfalls,
                    const Audience& audience, std::stop_token stop);

}  // namespace floret
