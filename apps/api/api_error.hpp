#pragma once

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/http/message.hpp"

namespace floret::api {

using Json = nlohmann::ordered_json;

/// An error as OpenAI's clients expect it.
class ApiError : public std::runtime_error {
public:
  ApiError(int status, const std::string& message, std::string param = {}, std::string code = {})
      : std::runtime_error(message),
        status_(status),
        param_(std::move(param)),
        code_(std::move(code)) {}

  /// Any other exception, by its Fault.
  static ApiError of(const std::exception& exception);

  int status() const { return status_; }
  Json body() const;
  http::Response response() const;

private:
  int status_;
  std::string param_;
  std::string code_;
};

/// A 400 about one parameter.
template <class... Args>
[[noreturn]] void reject(const std::string& param, fmt::format_string<Args...> message,
                         Args&&... args) {
  throw ApiError(
      400, fmt::format("'{}' {}", param, fmt::format(message, std::forward<Args>(args)...)), param);
}

/// On one line, whatever bytes its strings have.
std::string to_text(const Json& value);
http::Response json_response(const Json& value, int status = 200);

inline Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace floret::api
