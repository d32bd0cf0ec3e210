#include "runtime/base/columns.hpp"

#include <algorithm>
#include <limits>

#include <utf8proc.h>

namespace floret {
namespace {

struct Prefix {
  std::size_t bytes = 0;
  int columns = 0;
};

Prefix longest_prefix(std::string_view text, int columns) {
  Prefix prefix;
  while (prefix.bytes < text.size()) {
    const std::string_view rest = text.substr(prefix.bytes);
    utf8proc_int32_t character = 0;
    const auto length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(rest.data()),
                                         std::ssize(rest), &character);
    const int width = length > 0 ? utf8proc_charwidth(character) : 1;
    if (width > columns - prefix.columns) break;
    prefix.bytes += std::max<std::ptrdiff_t>(length, 1);
    prefix.columns += width;
  }
  return prefix;
}

std::string wrap_line(std::string_view line, int columns) {
  constexpr int indent = 6;
  const int later_room = std::max(columns - indent, 2);
  std::string text;
  for (int room = std::max(columns, 2);; room = later_room) {
    std::size_t end = longest_prefix(line, room).bytes;
    if (end == line.size()) return text.append(line);
    const std::size_t space = line.rfind(' ', end);
    if (space != std::string_view::npos && space > line.find_first_not_of(' ')) end = space;
    text.append(line.substr(0, line.find_last_not_of(' ', end - 1) + 1));
    const std::size_t next = line.find_first_not_of(' ', end);
    if (next == std::string_view::npos) return text;
    line.remove_prefix(next);
    text.append("\n").append(indent, ' ');
  }
}

}  // namespace

int columns_of(std::string_view text) {
  return longest_prefix(text, std::numeric_limits<int>::max()).columns;
}

std::string fit_columns(std::string_view text, int columns) {
  std::string fitted(text);
  if (columns_of(text) > columns) {
    fitted.resize(longest_prefix(text, columns - 1).bytes);
    fitted += '~';
  }
  return fitted.append(std::max(columns - columns_of(fitted), 0), ' ');
}

std::string wrap_lines(std::string_view text, int columns) {
  std::string wrapped;
  for (;;) {
    const std::size_t end = text.find('\n');
    wrapped += wrap_line(text.substr(0, end), columns);
    if (end == std::string_view::npos) return wrapped;
    wrapped += '\n';
    text.remove_prefix(end + 1);
  }
}

}  // namespace floret
