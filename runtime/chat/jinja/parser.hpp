#pragma once

#include <string_view>

#include "runtime/chat/jinja/syntax.hpp"

namespace floret::jinja {

/// Takes UTF-8 and gives a block. An error starts with "line N: ".
Node parse_template(std::string_view source);

}  // namespace floret::jinja
