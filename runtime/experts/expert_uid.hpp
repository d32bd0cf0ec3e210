#pragma once

#include <optional>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace floret {

constexpr int max_experts_on_a_node = 8192;

/// A name and a place in a grid, such as "ffn.3.17". Each has one spelling.
struct ExpertUid {
  static constexpr std::size_t max_name = 32;
  static constexpr std::size_t max_dimensions = 8;
  static constexpr int max_coordinate = 999'999;

  std::string name;  ///< Letters, digits, '-' and '_'.
  std::vector<int> coordinates;

  static ExpertUid parse(std::string_view text);

  auto operator<=>(const ExpertUid&) const = default;
};

std::string to_string(const ExpertUid& uid);

/// A grid of uids, such as "ffn.[0:32].7.[0:32]". Ranges are half-open.
class UidPattern {
public:
  static UidPattern parse(std::string_view text);

  /// How many uids it has, or at least 2^40.
  std::int64_t size() const;
  bool contains(const ExpertUid& uid) const;
  /// Up to `count` that are not taken, each as likely as any other.
  std::set<ExpertUid> draw(int count, const std::set<ExpertUid>& taken,
                           std::mt19937_64& random) const;

private:
  struct Range {
    int begin;
    int end;
  };

  ExpertUid at(std::int64_t index) const;

  std::string name_;
  std::vector<Range> ranges_;
};

}  // namespace floret
