#include "runtime/experts/expert_uid.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>

#include <fmt/format.h>

#include "runtime/base/error.hpp"
#include "runtime/base/numbers.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

constexpr std::int64_t vast = 1LL << 40U;

/// Written without a sign or leading zeros.
std::optional<int> read_number(std::string_view text, int most) {
  const int number = as_number<int>(text).value_or(-1);
  const bool is_plain = number >= 0 && std::to_string(number) == text;
  return is_plain && number <= most ? std::optional(number) : std::nullopt;
}

/// The name, and then what follows each dot. Empty if the text has no such form.
std::vector<std::string_view> pieces_of(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_';
  };
  const std::vector<std::string_view> pieces = split(text, ".");
  const bool is_sound = pieces.size() >= 2 && pieces.size() <= ExpertUid::max_dimensions + 1 &&
                        std::ranges::count(text, '.') + 1 == std::ssize(pieces) &&
                        pieces[0].size() <= ExpertUid::max_name &&
                        std::ranges::all_of(pieces[0], is_plain);
  return is_sound ? pieces : std::vector<std::string_view>();
}

}  // namespace

ExpertUid ExpertUid::parse(std::string_view text) {
  const std::vector<std::string_view> pieces = pieces_of(text);
  ExpertUid uid;
  for (std::size_t i = 1; i < pieces.size(); ++i) {
    if (const auto coordinate = read_number(pieces[i], max_coordinate))
      uid.coordinates.push_back(*coordinate);
  }
  if (uid.coordinates.size() + 1 != pieces.size()) {
    refuse(
        "'{}' is not an expert's uid, such as ffn.3.17: a name of up to {} letters, digits, '-' "
        "and '_', and then 1 to {} numbers up to {}, without leading zeros",
        printable(text, 100), max_name, max_dimensions, max_coordinate);
  }
  uid.name = pieces[0];
  return uid;
}

std::string to_string(const ExpertUid& uid) {
  return fmt::format("{}.{}", uid.name, fmt::join(uid.coordinates, "."));
}

UidPattern UidPattern::parse(std::string_view text) {
  const std::vector<std::string_view> pieces = pieces_of(text);
  UidPattern pattern;
  for (std::size_t i = 1; i < pieces.size(); ++i) {
    const std::string_view piece = pieces[i];
    const std::size_t colon = piece.find(':');
    if (const auto fixed = read_number(piece, ExpertUid::max_coordinate)) {
      pattern.ranges_.push_back({*fixed, *fixed + 1});
    } else if (piece.starts_with('[') && piece.ends_with(']') && colon != std::string_view::npos) {
      const auto begin = read_number(trim(piece.substr(1, colon - 1)), ExpertUid::max_coordinate);
      const auto end = read_number(trim(piece.substr(colon + 1, piece.size() - colon - 2)),
                                   ExpertUid::max_coordinate + 1);
      if (begin && end && *begin < *end) pattern.ranges_.push_back({*begin, *end});
    }
  }
  if (pattern.ranges_.size() + 1 != pieces.size()) {
    refuse(
        "'{}' is not a pattern of uids, such as ffn.[0:32].[0:32]: a name, and then a number or "
        "a half-open range after each dot",
        printable(text, 100));
  }
  pattern.name_ = pieces[0];
  return pattern;
}

std::int64_t UidPattern::size() const {
  std::int64_t size = 1;
  for (const auto& [begin, end] : ranges_) size = std::min(size * (end - begin), vast);
  return size;
}

bool UidPattern::contains(const ExpertUid& uid) const {
  const auto lies_in = [](int coordinate, Range range) {
    return range.begin <= coordinate && coordinate < range.end;
  };
  return uid.name == name_ && std::ranges::equal(uid.coordinates, ranges_, lies_in);
}

std::set<ExpertUid> UidPattern::draw(int count, const std::set<ExpertUid>& taken,
                                     std::mt19937_64& random) const {
  std::set<ExpertUid> drawn;
  if (size() <= 2 * (count + std::ssize(taken))) {
    std::vector<std::int64_t> indices(size());
    std::iota(indices.begin(), indices.end(), 0);
    std::ranges::shuffle(indices, random);
    for (const std::int64_t index : indices) {
      if (std::ssize(drawn) < count && !taken.contains(at(index))) drawn.insert(at(index));
    }
    return drawn;
  }
  // At least half of the grid stays free, so a guess is usually good.
  while (std::ssize(drawn) < count) {
    ExpertUid uid{name_};
    for (const auto& [begin, end] : ranges_)
      uid.coordinates.push_back(std::uniform_int_distribution(begin, end - 1)(random));
    if (!taken.contains(uid)) drawn.insert(std::move(uid));
  }
  return drawn;
}

ExpertUid UidPattern::at(std::int64_t index) const {
  ExpertUid uid{name_};
  for (const auto& [begin, end] : ranges_) {
    uid.coordinates.push_back(begin + static_cast<int>(index % (end - begin)));
    index /= end - begin;
  }
  return uid;
}

}  // namespace floret
