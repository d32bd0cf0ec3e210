#include "runtime/http/own_names.hpp"

#include "runtime/base/environment.hpp"
#include "runtime/base/text.hpp"

namespace floret::http {

OwnNames::OwnNames(std::string_view listen_host)
    : names_{lower_case(listen_host), lower_case(host_name())} {}

bool OwnNames::include_host_of(const Request& request) const {
  const std::string_view with_port = request.header("host").value_or("");
  const std::string host = lower_case(with_port.substr(0, with_port.find(':')));
  const bool is_address =
      host.starts_with('[') || host.find_first_not_of("0123456789.") == std::string::npos;
  return is_address || host.find('.') == std::string::npos || names_.contains(host) ||
         host.ends_with(".localhost") || host.ends_with(".local") || host.ends_with(".internal");
}

}  // namespace floret::http
