#pragma once

#include <string>
#include <string_view>

namespace floret {

/// What ends the help of a command, such as "floret cluster up".
std::string help_examples(std::string_view command);

}  // namespace floret
