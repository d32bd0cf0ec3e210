#pragma once

#include <set>

#include "runtime/http/message.hpp"

namespace floret::http {

/// The names that no stranger can point at this machine. A page that reaches a server under any
/// other may have come from elsewhere, though the browser takes it for the server's own.
class OwnNames {
public:
  explicit OwnNames(std::string_view listen_host);

  /// An address counts as one.
  bool include_host_of(const Request& request) const;

private:
  std::set<std::string> names_;
};

}  // namespace floret::http
