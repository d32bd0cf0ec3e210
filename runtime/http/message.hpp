#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace floret::http {

using Fields = std::vector<std::pair<std::string, std::string>>;

struct Request {
  std::string client;  ///< What the server's `identify` said, or else the sender's IP address.
  std::string method;
  std::string path;   ///< With its %-escapes undone.
  std::string query;  ///< As it was sent, without the '?'.
  Fields headers;     ///< Their names are in lower case.
  std::string body;

  /// The first one of that name.
  std::optional<std::string_view> header(std::string_view lower_case_name) const {
    for (const auto& [name, value] : headers) {
      if (name == lower_case_name) return value;
    }
    return std::nullopt;
  }
};

struct Response {
  int status = 200;
  std::string body;
  std::string content_type = "text/plain; charset=utf-8";
  Fields headers;  ///< The server adds those that frame the body and govern the connection.
};

}  // namespace floret::http
