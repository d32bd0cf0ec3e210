#include "apps/api/api_error.hpp"

namespace floret::api {
namespace {

const char* type_of(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

}  // namespace

ApiError ApiError::of(const std::exception& exception) {
  if (const auto* known = dynamic_cast<const ApiError*>(&exception)) return *known;
  switch (as_error(exception).fault()) {
    case Fault::mistake: return {400, exception.what()};
    case Fault::busy: return {429, exception.what(), {}, "rate_limit_exceeded"};
    case Fault::gone: return {503, exception.what(), {}, "swarm_unavailable"};
    case Fault::internal: break;
  }
  return {500, exception.what()};
}

Json ApiError::body() const {
  return {{"error",
           {{"message", what()},
            {"type", type_of(status_)},
            {"param", or_null(param_)},
            {"code", or_null(code_)}}}};
}

http::Response ApiError::response() const {
  http::Response response = json_response(body(), status_);
  if (status_ == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (status_ == 429) response.headers.emplace_back("Retry-After", "1");
  return response;
}

std::string to_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

http::Response json_response(const Json& value, int status) {
  return {status, to_text(value), "application/json", {{"X-Content-Type-Options", "nosniff"}}};
}

}  // namespace floret::api
