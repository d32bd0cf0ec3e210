#pragma once

#include <filesystem>
#include <set>

#include "runtime/http/own_names.hpp"

namespace floret::api {

/// Who may use the server.
class Gate {
public:
  /// Without a file, anyone who reaches it. The file has a key on each line.
  Gate(const std::optional<std::filesystem::path>& key_file, const std::string& listen_host);

  /// A 403 for a request that a page from elsewhere could have made.
  void check_origin(const http::Request& request) const;
  /// A 401 if the server has keys, and the request has none of them.
  void check_key(const http::Request& request) const;
  /// Stands for the request's key, if that is one of the server's.
  std::optional<std::string> identify(const http::Request& request) const;

private:
  std::set<std::string> key_digests_;
  http::OwnNames own_names_;
};

}  // namespace floret::api
