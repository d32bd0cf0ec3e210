#pragma once

#include <string>
#include <string_view>

// Laying out UTF-8 for a terminal, where a character takes no, one or two columns.
namespace floret {

int columns_of(std::string_view text);

/// Padded with spaces, or cut and ended with '~'.
std::string fit_columns(std::string_view text, int columns);

/// Breaks each line that is too long, between words where it can, and indents the rest of it.
std::string wrap_lines(std::string_view text, int columns);

}  // namespace floret
