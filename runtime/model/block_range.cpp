#include "runtime/model/block_range.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/numbers.hpp"

namespace floret {

BlockRange BlockRange::parse(std::string_view text) {
  if (const std::size_t colon = text.find(':'); colon != std::string_view::npos) {
    const auto begin = as_number<int>(text.substr(0, colon));
    const auto end = as_number<int>(text.substr(colon + 1));
    if (begin && end && *begin >= 0 && *begin < *end) return {*begin, *end};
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
