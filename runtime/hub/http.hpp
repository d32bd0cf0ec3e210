#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/units.hpp"
#include "runtime/checkpoint/byte_range.hpp"

namespace floret {

struct HttpResponse {
  long status = 0;                             ///< Zero if no answer came.
  std::map<std::string, std::string> headers;  ///< By lower-case name.
  std::string redirect;                        ///< The absolute URL that a redirect leads to.
  std::string failure;                         ///< Why the exchange broke off, if it did.

  bool ok() const { return status >= 200 && status < 300; }
  /// Empty if there is no such header.
  std::string header(const std::string& name) const;
};

struct HttpRequest {
  std::string url;
  /// Gets the body of a successful response, piece by piece. Without it the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> on_body;
  std::optional<ByteRange> range;
  std::optional<Duration> time_limit;
};

/// Single HTTP exchanges, over connections that stay open. Safe to use from several threads.
class HttpClient {
public:
  HttpClient();
  ~HttpClient();

  /// Does not follow redirects. Throws only what trying again cannot cure.
  HttpResponse send(const HttpRequest& request, const std::string& bearer_token,
                    std::stop_token stop);

private:
  class Line;

  std::mutex mutex_;
  std::vector<std::unique_ptr<Line>> idle_;
};

/// The scheme, host and port of a URL. Empty if it is not one.
std::string origin_of(const std::string& url);

/// Percent-encodes all but letters, digits and "-._~".
std::string url_encode(std::string_view text);

}  // namespace floret
