#include "runtime/base/text_file.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <utility>

#include <iconv.h>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

/// What stands before the first byte that is not text.
struct Decoded {
  std::string text;
  std::string_view flaw;  ///< Of the last line. Empty if all is text.
};

Decoded convert(std::string_view bytes, const char* encoding) {
  auto* const opened = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(opened) == -1) {
    fail(Fault::internal, "this system cannot read {}: {}", encoding, system_error_text());
  }
  const std::unique_ptr<void, decltype(&::iconv_close)> converter(opened, ::iconv_close);
  Decoded decoded;
  decoded.text.reserve(bytes.size());
  constexpr std::size_t piece_bytes = 1U << 14U;
  std::array<char, piece_bytes> piece{};
  std::array<char, 2 * piece_bytes> buffer{};
  while (decoded.flaw.empty() && !bytes.empty()) {
    const std::size_t offered = bytes.copy(piece.data(), piece.size());
    char* in = piece.data();
    char* out = buffer.data();
    std::size_t left = offered;
    std::size_t room = buffer.size();
    // A character that the piece's end cuts in two starts the next piece.
    ::iconv(converter.get(), &in, &left, &out, &room);
    decoded.text.append(buffer.data(), out);
    if (left == offered) decoded.flaw = "is not UTF-8";
    bytes.remove_prefix(offered - left);
  }
  return decoded;
}

void unify_line_ends(std::string& text) {
  std::size_t kept = std::min(text.find('\r'), text.size());
  char previous = 0;
  for (const char c : std::string_view(text).substr(kept)) {
    if (std::exchange(previous, c) != '\r' || c != '\n') text[kept++] = c == '\r' ? '\n' : c;
  }
  text.resize(kept);
}

Decoded decode(std::string_view bytes) {
  constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";
  const bool is_utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  if (bytes.starts_with(utf8_mark)) bytes.remove_prefix(utf8_mark.size());
  Decoded decoded = convert(bytes, is_utf16 ? "UTF-16" : "UTF-8");
  // No text has one, and UTF-16 without its mark would pass for UTF-8 that is full of them.
  if (const std::size_t zero = decoded.text.find('\0'); zero != std::string::npos) {
    decoded = {decoded.text.substr(0, zero), "has a zero byte"};
  }
  unify_line_ends(decoded.text);
  return decoded;
}

}  // namespace

std::string decode_text(std::string_view bytes, std::string_view source) {
  auto [text, flaw] = decode(bytes);
  if (!flaw.empty()) {
    refuse("{}: line {} {}; save the file as plain text in UTF-8", source,
           std::ranges::count(text, '\n') + 1, flaw);
  }
  return std::move(text);
}

std::optional<std::string> decode_if_text(std::string_view bytes) {
  auto [text, flaw] = decode(bytes);
  if (!flaw.empty()) return std::nullopt;
  return std::move(text);
}

std::string read_text_file(const std::filesystem::path& path, std::size_t limit) {
  return decode_text(read_file(path, limit), path.string());
}

std::vector<Line> filled_lines(std::string_view text) {
  std::vector<Line> lines;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::size_t end = std::min(text.find('\n'), text.size() - 1) + 1;
    const std::string_view line = trim(text.substr(0, end));
    text.remove_prefix(end);
    if (!line.empty() && !line.starts_with('#') && !line.starts_with("//")) {
      lines.push_back({number, line});
    }
  }
  return lines;
}

std::string_view sole_line(std::string_view text, std::string_view source) {
  const std::vector<Line> lines = filled_lines(text);
  if (lines.size() > 1) {
    refuse("{}: line {} is one too many; it must hold a single line, besides comments", source,
           lines[1].number);
  }
  return lines.empty() ? "" : lines.front().text;
}

}  // namespace floret
