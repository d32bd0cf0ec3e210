#include "runtime/hub/range_set.hpp"

#include <bitset>
#include <random>

#include "runtime/hub/partial_file.hpp"
#include "tests/support/checks.hpp"

namespace floret {
namespace {

using Ranges = std::vector<ByteRange>;

Ranges runs_of(const std::bitset<64>& bits, ByteRange within) {
  Ranges runs;
  for (std::uint64_t i = within.begin; i < within.end; ++i) {
    if (!bits[i]) continue;
    if (runs.empty() || runs.back().end != i) runs.push_back({i, i});
    ++runs.back().end;
  }
  return runs;
}

Ranges held_by(const PartialFile& file) {
  return file.record().value_or(PartialFile::Record{}).held.ranges();
}

TEST_CASE("a range set agrees with a bit for every byte") {
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto some_range = [&](unsigned longest) {
      const std::uint64_t begin = random() % (64 - longest);
      return ByteRange{begin, begin + random() % longest};
    };
    RangeSet set;
    std::bitset<64> bits;
    for (int step = 0; step < 16; ++step) {
      const ByteRange added = some_range(10);
      set.add(added);
      for (std::uint64_t i = added.begin; i < added.end; ++i) bits.set(i);
      const ByteRange removed = some_range(6);
      set.remove(removed);
      for (std::uint64_t i = removed.begin; i < removed.end; ++i) bits.reset(i);
      const ByteRange wanted = some_range(40);
      REQUIRE(set.size() == bits.count());
      REQUIRE(set.ranges() == runs_of(bits, {0, 64}));
      REQUIRE(set.gaps(wanted) == runs_of(~bits, wanted));
    }
  }
}

TEST_CASE("a partial file") {
  const test::TemporaryFolder folder;
  const PartialFile file(folder.path() / "data/weights", folder.path() / "ranges/weights",
                         UseLog(folder.path() / "uses/weights"));
  CHECK_FALSE(file.record());
  file.create(10);
  PartialFile::Writer writer(file, 2);
  writer.append("abc");
  writer.commit();

  SUBCASE("holds what all its writers committed") {
    PartialFile::Writer other(file, 5);
    other.append("de");
    other.commit();
    CHECK(held_by(file) == Ranges{{2, 7}});
    CHECK(read_range(file.path(), {2, 7}) == "abcde");
  }
  SUBCASE("no longer vouches for what it has discarded") {
    file.discard({0, 3});
    CHECK(held_by(file) == Ranges{{3, 5}});
    CHECK(read_range(file.path(), {2, 5}) == std::string("\0bc", 3));
  }
  SUBCASE("lets only those bytes be seized that nobody holds") {
    DiskHold held = file.uses().hold(RangeSet({2, 4}));
    const std::vector<UseLog::Idle> idle = file.uses().idle(10);
    REQUIRE(idle.size() == 2);
    CHECK((idle[0].range == ByteRange{0, 2} && idle[1].range.begin == 4));
    CHECK_FALSE(file.uses().seize({3, 5}));
    CHECK(file.uses().seize({4, 5}));
    held.reset();
    CHECK(file.uses().seize({0, 10}));
    CHECK(file.uses().idle(10).at(0).since > idle[0].since);
  }
  SUBCASE("keeps its bytes when a second process creates it") {
    file.create(10);
    CHECK(held_by(file) == Ranges{{2, 5}});
  }
  SUBCASE("holds nothing once its data was removed, whatever an old writer does") {
    std::filesystem::remove(file.path());
    file.create(10);
    test::check_fails(Fault::internal, "was removed", [&] {
      writer.append("de");
      writer.commit();
    });
    CHECK(held_by(file).empty());
  }
}

}  // namespace
}  // namespace floret
