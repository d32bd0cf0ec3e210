#include <cmath>

#include "runtime/discovery/expert_listings.hpp"
#include "runtime/experts/beam_search.hpp"
#include "runtime/experts/quorum.hpp"
#include "tests/support/checks.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

std::set<ExpertUid> draw(std::string_view pattern, int count) {
  std::mt19937_64 random(1);
  return UidPattern::parse(pattern).draw(count, {}, random);
}

Tensors random_scores(int samples, std::initializer_list<int> grid) {
  std::mt19937_64 random(2);
  Tensors scores;
  for (const int size : grid) {
    for (float& score : scores.emplace_back(DType::f32, Shape{samples, size}).floats())
      score = std::normal_distribution<float>()(random);
  }
  return scores;
}

struct Grid {
  std::set<ExpertUid> uids;
  std::vector<Coordinates> asked;
  int rounds = 0;

  std::vector<std::vector<Candidate>> search(const Tensors& scores, int k_best) {
    auto listings = listings_of(uids);
    return beam_search(scores, k_best, [&](std::span<const Coordinates> prefixes) {
      ++rounds;
      std::vector<std::set<int>> successors;
      for (const Coordinates& prefix : prefixes) {
        asked.push_back(prefix);
        const Listing& listing = listings[{"e", prefix}];
        successors.push_back(prefix.size() + 1 == scores.size() ? listing.experts
                                                                : listing.branches);
      }
      return successors;
    });
  }
};

TEST_CASE("beam search of a full grid finds the very best, in a round for each dimension") {
  Grid grid{draw("e.[0:5].[0:7].[0:3]", 105)};
  const Tensors scores = random_scores(20, {5, 7, 3});
  const auto beams = grid.search(scores, 9);
  for (int sample = 0; sample < 20; ++sample) {
    std::map<double, Coordinates, std::greater<>> ranking;
    for (const auto& [name, place] : grid.uids) {
      double sum = 0;
      for (int d = 0; d < 3; ++d) sum += scores[d].slice(sample, sample + 1).floats()[place[d]];
      ranking[sum] = place;
    }
    REQUIRE(beams[sample].size() == 9);
    auto best = ranking.begin();
    for (const Candidate& found : beams[sample]) {
      CHECK(found.score == best->first);
      CHECK(found.coordinates == best++->second);
    }
  }
  CHECK(grid.rounds == 3);
  CHECK(std::set(grid.asked.begin(), grid.asked.end()).size() == grid.asked.size());
}

TEST_CASE("beam search backs out of prefixes that lead only off the grid, or to another depth") {
  Grid grid;
  for (const char* uid : {"e.0.0.9", "e.0.1", "e.1.1.1.1", "e.2.9.0", "e.3.2.1", "e.7.0.0"})
    grid.uids.insert(ExpertUid::parse(uid));
  for (const int k_best : {1, 3}) {
    for (const auto& beam : grid.search(random_scores(30, {4, 4, 4}), k_best)) {
      REQUIRE(beam.size() == 1);
      CHECK(beam[0].coordinates == Coordinates{3, 2, 1});
    }
  }
  CHECK(grid.search(random_scores(1, {3, 3, 3}), 2).at(0).empty());
  CHECK(Grid{}.search(random_scores(1, {3}), 2).at(0).empty());
}

TEST_CASE("beam search passes over scores that are not finite, and refuses misshapen ones") {
  Grid grid{draw("e.[0:3]", 3)};
  const Tensors scores = random_scores(1, {3});
  scores[0].floats()[0] = std::nanf("");
  scores[0].floats()[2] = -HUGE_VALF;
  const auto beam = grid.search(scores, 3).at(0);
  REQUIRE(beam.size() == 1);
  CHECK(beam[0].coordinates == Coordinates{1});
  CHECK_THROWS_AS(grid.search(scores, 0), Error);
  CHECK_THROWS_AS(grid.search({}, 1), Error);
  CHECK_THROWS_AS(grid.search({scores[0], Tensor::zeros({2, 3})}, 1), Error);
}

TEST_CASE("a quorum counts each sample's own answers, and its grace starts with the last") {
  const Time start{};
  Quorum quorum({1, 1, 0}, start, start + 10s, 2s);
  const std::vector<std::size_t> others{0, 2};
  quorum.note_answer(others, start + 1s);
  quorum.note_answer(others, start + 2s);
  CHECK(quorum.samples_short() == 1);
  CHECK(quorum.deadline() == start + 10s);
  quorum.note_answer(std::vector<std::size_t>{1}, start + 3s);
  quorum.note_answer(others, start + 4s);
  CHECK(quorum.samples_short() == 0);
  CHECK(quorum.deadline() == start + 5s);
  CHECK(Quorum({0}, start, start + 1s, 2s).deadline() == start + 1s);
  CHECK(Quorum({0}, start, Time::max(), std::nullopt).deadline() == Time::max());
}

TEST_CASE("listings tell whole uids from longer prefixes") {
  std::set<ExpertUid> uids;
  for (const char* uid : {"a.1", "a.1.1", "a.2.5", "b.0"}) uids.insert(ExpertUid::parse(uid));
  const std::map<UidPrefix, Listing> expected{
      {UidPrefix{}, {.names = {"a", "b"}}},
      {UidPrefix{"a"}, {.branches = {1, 2}, .experts = {1}}},
      {UidPrefix{"a", {1}}, {.experts = {1}}},
      {UidPrefix{"a", {2}}, {.experts = {5}}},
      {UidPrefix{"b"}, {.experts = {0}}}};
  CHECK(listings_of(uids) == expected);
  const std::uint64_t edition = edition_of(uids);
  uids.erase(uids.begin());
  CHECK(edition_of(uids) != edition);
}

TEST_CASE("a listing survives the DHT, and a damaged one is ignored") {
  NodeListing listing{PeerId{7}, 42, {{"ffn"}, {0, 999'999}, {3}}};
  const std::string bytes = write_listing(listing);
  const NodeListing read = read_listing(bytes).value_or(NodeListing{});
  CHECK(read.node == listing.node);
  CHECK(read.edition == 42);
  CHECK(read.listing == listing.listing);
  CHECK(!read_listing(bytes.substr(0, bytes.size() / 2)));
  CHECK(!read_listing(""));
  listing.listing.experts.insert(-1);
  CHECK(!read_listing(write_listing(listing)));
}

TEST_CASE("listings are renewed as often in a lifetime as a record is, at a small steady rate") {
  for (const std::size_t listings : {1, 34, 1050, 57'000}) {
    const auto [per_period, lifetime] = ListingPace::of(listings, 4s, 12s);
    const auto periods = static_cast<int>((listings + per_period - 1) / per_period);
    CHECK(lifetime >= 3 * periods * 4s);
    CHECK(lifetime <= Dht::max_lifetime);
    CHECK(per_period <= (listings < 10'000 ? 32 : 190));
  }
  CHECK(ListingPace::of(0, 4s, 12s).per_period == 0);
}

}  // namespace
}  // namespace floret
