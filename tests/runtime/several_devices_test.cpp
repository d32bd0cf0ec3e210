#include "tests/support/served_peer.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;
using Ranges = std::vector<DeviceRange>;

TEST_CASE("a node's first range lies on its devices in turn") {
  const BlockShares shares(std::vector{2, 0, 3}, 10);
  CHECK(shares.split({10, 15}) == Ranges{{0, {10, 12}}, {2, {12, 15}}});
  CHECK(shares.split({13, 14}) == Ranges{{2, {13, 14}}});
  CHECK(shares.split({11, 16}) == Ranges{{0, {11, 12}}, {2, {12, 15}}, {0, {15, 16}}});
  CHECK(BlockShares(std::vector{5}, 10).split({3, 8}) == Ranges{{0, {3, 8}}});
}

TEST_CASE("wherever a node moves, each device has its share") {
  const std::vector counts{2, 4, 1};
  const BlockShares shares(counts, 10);
  for (int begin = 0; begin < 30; ++begin) {
    std::vector<int> held(counts.size());
    const Ranges ranges = shares.split({begin, begin + 7});
    for (const auto& [device, blocks] : ranges) held.at(device) += blocks.size();
    CHECK(held == counts);
    CHECK(ranges.size() <= counts.size() + 1);
  }
}

constexpr SessionId id = 7;

/// It has moved, so that block 2 is on device 1, blocks 3:5 on device 0, and block 5 on 1 again.
struct TwoDevices : ServedPeer {
  TwoDevices() {
    host.shares = BlockShares(std::vector{2, 2}, 3);
    send(Open{id, "digest", {2, 6}, 2, 64, 3s});
  }

  void grant() const { service->finish(host.reservations.back().ticket, Tensor(), now); }
};

TEST_CASE_FIXTURE(TwoDevices, "a session asks each device once, in the devices' order") {
  REQUIRE(host.reservations.size() == 1);
  now += 1s;
  grant();
  REQUIRE(host.reservations.size() == 2);
  CHECK(host.replies.empty());
  const FakeHost::Reservation& first = host.reservations.front();
  const FakeHost::Reservation& second = host.reservations.back();
  CHECK((first.device == 0 && first.claims.size() == 1));
  CHECK((second.device == 1 && second.claims.size() == 2));
  CHECK(second.deadline == first.deadline);

  SUBCASE("it opens when all have room") {
    grant();
    reply<Result>();
    CHECK(host.caches_held() == 2);
  }
  SUBCASE("it keeps nothing if one has none") {
    service->finish(second.ticket, Error(Fault::busy, "no room"), now);
    check_refused(Fault::busy, "no room");
    CHECK(host.caches_held() == 0);
  }
}

struct SplitSession : TwoDevices {
  SplitSession() {
    grant();
    grant();
    reply<Result>();
  }

  void step(std::uint32_t sequence, int position, int tokens = 1) const {
    send(Step{.session = id, .epoch = 1, .sequence = sequence, .rows = {{0, position, tokens}}},
         {hidden(tokens)}, 0);
  }
};

TEST_CASE_FIXTURE(SplitSession, "a step passes through the devices in turn, and counts once") {
  step(0, 0);
  const std::vector<Task> tasks = run_all();
  REQUIRE(tasks.size() == 3);
  CHECK((tasks[0].blocks == BlockRange{2, 3} && !tasks[0].is_onward));
  CHECK((tasks[1].blocks == BlockRange{3, 5} && tasks[1].is_onward));
  CHECK((tasks[2].blocks == BlockRange{5, 6} && tasks[2].is_onward));
  CHECK(host.reservations.at(0).claims.at(tasks[1].cache).blocks == tasks[1].blocks);
  CHECK(host.reservations.at(1).claims.at(tasks[2].cache).blocks == tasks[2].blocks);
  // They share a device, and so its prefix cache.
  CHECK(tasks[0].prefix_root != tasks[2].prefix_root);
  reply<StepDone>();
  CHECK(values_of(last_reply.tensors.at(0)) == Values{4, 4});
  CHECK(host.replies.empty());
}

TEST_CASE_FIXTURE(SplitSession, "steps follow each other through the devices, and none overtakes") {
  for (int sequence = 0; sequence < 5; ++sequence) step(sequence, sequence);
  run_task();
  REQUIRE(host.tasks.size() == 2);
  std::swap(host.tasks.front(), host.tasks.back());
  CHECK(run_task().rows.at(0).position == 1);
  CHECK(host.tasks.size() == 1);  // It waits for the first, and holds the third back.
  run_all();
  for (std::uint32_t sequence = 0; sequence < 5; ++sequence) {
    CHECK(reply<StepDone>().sequence == sequence);
  }
}

TEST_CASE_FIXTURE(SplitSession, "each device reorders the rows once, however it slices a prompt") {
  send(
      Step{.session = id, .epoch = 1, .rows = {{0, 0, 40}}, .reorder = {1, 0}, .reorder_number = 1},
      {hidden(40)}, 0);
  for (const int slice : {10, 39, 1}) {
    CHECK(finish_with(hidden(slice)).reorder == std::vector{1, 0});
    const Task rest = run_task();
    CHECK((rest.reorder.empty() && rest.rows.at(0).position == slice));
  }
  reply<StepDone>();
  CHECK(last_reply.tensors.at(0).size(0) == 40);
}

TEST_CASE_FIXTURE(SplitSession, "tokens are reused only if every device had them") {
  step(0, 0, 96);
  finish_with(Reused{hidden(96)});
  finish_with(Reused{hidden(32)});
  run_task();
  finish_with(Reused{hidden(64)});
  run_task();
  CHECK(reply<StepDone>().reused == 32);
  CHECK(host.reused_tokens == 32);
}

TEST_CASE_FIXTURE(SplitSession, "a failure on one device ends the session on all") {
  step(0, 0);
  step(1, 1);
  run_task();
  finish_with(Error(Fault::busy, "out of memory"));
  check_cause(reply<SessionEnded>().cause, Fault::busy, "out of memory");
  CHECK(next_task().cancelled.stop_requested());
  CHECK(host.caches_held() == 0);
}

}  // namespace
}  // namespace floret::test
