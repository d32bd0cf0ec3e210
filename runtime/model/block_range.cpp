#include "runtime/model/block_range.hpp"

#include <charconv>

#include "runtime/base/error.hpp"

namespace floret {

BlockRange BlockRange::parse(std::string_view text) {
  BlockRange range;
  const auto first = std::from_chars(text.begin(), text.end(), range.begin);
  if (first.ec == std::errc{} && first.ptr != text.end() && *first.ptr == ':') {
    const auto last = std::from_chars(first.ptr + 1, text.end(), range.end);
    if (last.ec == std::errc{} && last.ptr == text.end() && range.begin >= 0 && !range.empty()) {
      return range;
    }
  }
  refuse("'{}' is not a range of blocks such as 0:10, which holds blocks 0 to 9", text);
}

std::string to_string(BlockRange range) { return fmt::format("{}:{}", range.begin, range.end); }

std::string to_string(const std::vector<BlockRange>& ranges) {
  std::string text;
  for (const BlockRange range : ranges) text += (text.empty() ? "" : ", ") + to_string(range);
  return text;
}

std::vector<BlockRange> uncovered(BlockRange wanted, std::vector<BlockRange> held) {
  std::ranges::sort(held, {}, &BlockRange::begin);
  std::vector<BlockRange> gaps;
  for (const BlockRange range : held) {
    if (wanted.overlap(range).empty()) continue;
    if (range.begin > wanted.begin) gaps.push_back({wanted.begin, range.begin});
    wanted.begin = range.end;
  }
  if (!wanted.empty()) gaps.push_back(wanted);
  return gaps;
}

}  // namespace floret
