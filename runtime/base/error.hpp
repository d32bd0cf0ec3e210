#pragma once

#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

#include <fmt/core.h>

namespace floret {

/// Whose problem an error is, which decides what a caller does next.
enum class Fault {
  mistake,   ///< The caller's arguments or files are wrong. Never retried; exit status 2.
  busy,      ///< A bound was reached. The same request may succeed later.
  gone,      ///< The peer, session or module is not there, or cannot be reached.
  internal,  ///< Anything else.
};

/// The one exception type. Its message names the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}

  Fault fault() const { return fault_; }

private:
  Fault fault_;
};

template <class... Args>
[[noreturn]] void fail(Fault fault, fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fault, fmt::format(message, std::forward<Args>(args)...));
}

/// Refuses the caller's input.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  fail(Fault::mistake, message, std::forward<Args>(args)...);
}

inline Error as_error(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const Error*>(&exception)) return *error;
  return {Fault::internal, exception.what()};
}

}  // namespace floret
