#pragma once

#include <ctime>
#include <deque>

#include "runtime/chat/jinja/arguments.hpp"

namespace floret::jinja {

/// The global functions of one rendering. It owns the namespaces that they make.
class Functions {
public:
  explicit Functions(std::time_t now) : now_(now) {}

  static bool has(std::string_view name);
  Value call(const Arguments& arguments);

private:
  std::time_t now_;
  std::deque<Variables> namespaces_;
};

}  // namespace floret::jinja
