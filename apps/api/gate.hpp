#pragma once

#include <filesystem>
#include <set>

#include "runtime/http/message.hpp"

namespace floret::api {

/// Who may use the server.
class Gate {
public:
  /// Without a file, anyone who reaches it. The file has a key on each line.
  Gate(const std::optional<std::filesystem::path>& key_file, const std::string& listen_host);

  /// A 403 for a request that a page from elsewhere could have made.
  void check_origin(const http::Request& request) const;
  /// Stands for the caller's key. A 401 if that is missing or wrong.
  std::string identify(const http::Request& request) const;

private:
  bool is_own_name(std::string_view host_header) const;

  std::set<std::string> key_digests_;
  std::set<std::string> own_names_;
};

}  // namespace floret::api
