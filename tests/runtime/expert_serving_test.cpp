#include <limits>

#include "runtime/experts/batch_size.hpp"
#include "runtime/scheduling/run_batch.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/served_peer.hpp"

namespace floret::test {
namespace {

/// Its experts take a float32 [rows, 2] and a mask [rows], and give a float32 [rows, 2].
struct ExpertPeer : ServedPeer {
  ExpertPeer() {
    const TensorHeader floats{DType::f32, {-1, 2}};
    host.status.update([&](NodeInfo& info) {
      info.expert_schema = ExpertSchema{"test", {floats, {DType::boolean, {-1}}}, {floats}};
    });
  }

  static Tensor mask(std::int64_t rows) { return {DType::boolean, {rows}}; }

  ExpertForward forward{ExpertUid::parse("e.1")};
  ExpertBackward backward{forward};
};

TEST_CASE_FIXTURE(ExpertPeer, "an expert's request is one task, and its outputs are the reply") {
  send(backward, {hidden(3), mask(3), hidden(3)});
  const Task task = finish_with(Tensors{hidden(3, 5)});
  CHECK((task.expert == forward.uid && task.pass == Pass::backward && task.tokens() == 3));
  CHECK(task.further_inputs.size() == 2);
  reply<Result>();
  CHECK(values_of(last_reply.tensors.at(0)) == Values(6, 5));
}

TEST_CASE_FIXTURE(ExpertPeer, "a request that breaks the schema never reaches a pool") {
  const auto check = [&](Body body, Tensors tensors, const char* naming) {
    send(std::move(body), std::move(tensors));
    check_refused(Fault::mistake, naming);
  };
  const float infinity = std::numeric_limits<float>::infinity();
  check(forward, {}, "2 tensors");
  check(forward, {hidden(2), mask(3)}, "bool [2], not bool [3]");
  check(forward, {hidden(2), Tensor::zeros({2})}, "not f32 [2]");
  check(forward, {hidden(0), mask(0)}, "not f32 [0, 2]");
  check(forward, {Tensor::zeros({}), mask(1)}, "not f32 []");
  check(forward, {hidden(257), mask(257)}, "max_batch_size (256)");
  check(backward, {hidden(1), mask(1)}, "3 tensors");
  check(backward, {hidden(1), mask(1), hidden(1, infinity)}, "not finite");
  CHECK(host.tasks.empty());
}

TEST_CASE_FIXTURE(ExpertPeer, "small requests to experts wait for no turn, and are bounded") {
  send(Forward{"digest", {2, 5}, {256}}, {hidden(256)}, 1);
  for (RequestId id = 0; id <= PeerService::max_expert_jobs; ++id)
    send(forward, {hidden(1), mask(1)}, id + 2);
  CHECK(host.tasks.size() == PeerService::max_expert_jobs + 1);
  check_refused(Fault::busy, "1024 requests");
}

TEST_CASE_FIXTURE(ExpertPeer,
                  "large requests to experts wait for their peer's, and then rank anew") {
  const TensorHeader wide{DType::f32, {-1, 8 << 20}};
  host.status.update([&](NodeInfo& info) { info.expert_schema = {"test", {wide}, {wide}}; });
  const Tensor never_read(DType::f32, {1, 8 << 20}, nullptr);
  for (int i = 0; i < 3; ++i) send(forward, {never_read});
  CHECK(host.tasks.size() == 2);
  now += std::chrono::seconds(1);
  finish_with(Tensors{});
  CHECK(host.tasks.at(1).second.rank.arrival == now);
}

TEST_CASE_FIXTURE(ExpertPeer,
                  "an expert's request delays a stop but no move, and a leaving node takes none") {
  send(forward, {hidden(1), mask(1)});
  CHECK(host.status.is_used_beyond({}));
  CHECK_FALSE(host.status.is_used_beyond({4, 8}));
  host.status.update([](NodeInfo& info) { info.record.state = NodeState::leaving; });
  send(forward, {hidden(1), mask(1)});
  check_refused(Fault::gone, "leaving");
}

TEST_CASE("large rows make smaller batches, and a row that fits none is refused") {
  const auto of_sequences = [](std::int64_t length) {
    const TensorHeader rows{DType::f32, {-1, length, 1024}};
    return ExpertSchema{"test", {rows}, {rows}};
  };
  CHECK(most_rows(of_sequences(1), 2048) == 2048);
  CHECK(most_rows(of_sequences(128), 2048) == 64);
  check_fails(Fault::mistake, "a row", [&] { of_sequences(1LL << 40U).check(); });
}

TEST_CASE("each task of a batch gets its own rows of every output") {
  std::vector<Tensors> shares;
  Batch batch;
  for (const Values& rows : {Values{1}, Values{2, 3}}) {
    batch.push_back({.input = column(rows), .done = Completion([&](Outcome outcome) {
                                              shares.push_back(std::get<Tensors>(outcome));
                                            })});
  }
  run_batch(
      std::move(batch), [](Task&) { return std::optional<Tensor>(); },
      [](std::span<const Task> tasks) {
        return Tensors{joined(tasks, &Task::input), column({7, 8, 9})};
      });
  CHECK(values_of(shares.at(0).at(1)) == Values{7});
  CHECK(values_of(shares.at(1).at(0)) == Values{2, 3});
  CHECK(values_of(shares.at(1).at(1)) == Values{8, 9});
}

}  // namespace
}  // namespace floret::test
