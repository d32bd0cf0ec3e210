#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/files.hpp"

// Text as people save it: UTF-8 or UTF-16, with a byte-order mark and any system's line ends.
namespace floret {

/// As plain UTF-8 whose lines end in \n. Refuses other bytes, with `source` and their line.
std::string decode_text(std::string_view bytes, std::string_view source);
/// The same, but nothing for other bytes.
std::optional<std::string> decode_if_text(std::string_view bytes);

std::string read_text_file(const std::filesystem::path& path,
                           std::size_t limit = default_read_limit);

struct Line {
  std::size_t number = 0;
  std::string_view text;
};

/// The lines, trimmed, that are neither blank nor a comment after `#` or `//`.
std::vector<Line> filled_lines(std::string_view text);
/// The one such line, or an empty text. Refuses a second.
std::string_view sole_line(std::string_view text, std::string_view source);

}  // namespace floret
