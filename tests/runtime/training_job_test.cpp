#include <climits>

#include "tests/support/served_peer.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;

Forward forward(std::vector<int> lengths = {1}) { return {"digest", {2, 5}, std::move(lengths)}; }

TEST_CASE_FIXTURE(ServedPeer, "forward goes a block at a time, and keeps its place in the queue") {
  send(forward({1, 2}), {hidden(3)});
  const Rank rank{forward_priority, now};
  now += 1s;
  for (int block = 2; block < 5; ++block) {
    const Task task = run_task();
    CHECK(task.blocks == BlockRange{block, block + 1});
    CHECK(task.rank == rank);
    CHECK(task.lengths == std::vector{1, 2});
  }
  reply<Result>();
  CHECK(values_of(last_reply.tensors.at(0)) == Values(6, 3));
  CHECK(service->jobs() == 0);
}

TEST_CASE_FIXTURE(ServedPeer, "backward gives each block the input that it had going forward") {
  send(Backward{forward()}, {hidden(1), hidden(1, 100)});
  std::string passes;
  for (const Task& task : run_all()) {
    passes += fmt::format("{}{}({}) ", task.pass == Pass::backward ? 'b' : 'f', task.blocks.begin,
                          task.input.floats()[0]);
  }
  CHECK(passes == "f2(0) f3(1) b4(2) b3(1) b2(0) ");
  reply<Result>();
  CHECK(values_of(last_reply.tensors.at(0)) == Values{130, 130});
}

TEST_CASE_FIXTURE(ServedPeer, "backward need not go forward again over inputs that were kept") {
  Forward kept = forward();
  kept.keep = true;
  send(kept, {hidden(1)});
  run_all();
  send(Backward{forward()}, {hidden(1), hidden(1, 100)});
  Values inputs;
  for (const Task& task : run_all()) inputs.push_back(task.input.floats()[0]);
  CHECK(inputs == Values{2, 1, 0});
  CHECK(host.activations->bytes() == 0);
}

TEST_CASE_FIXTURE(ServedPeer, "large requests go one at a time, and backward ones first") {
  send(forward({200}), {hidden(200)}, 1);
  send(forward({200}), {hidden(200)}, 2);
  send(Backward{forward({200})}, {hidden(200), hidden(200)}, 3);
  while (!host.tasks.empty()) {
    CHECK(host.tasks.size() == 1);
    run_task();
  }
  std::vector<RequestId> order;
  std::ranges::transform(host.replies, std::back_inserter(order), &Message::id);
  CHECK(order == std::vector<RequestId>{1, 3, 2});
}

TEST_CASE_FIXTURE(ServedPeer, "a request that fails on the device fails alone") {
  send(forward(), {hidden(1)}, 1);
  send(forward(), {hidden(1)}, 2);
  finish_with(Error(Fault::internal, "bad kernel"));
  run_all();
  check_refused(Fault::internal, "bad kernel");
  reply<Result>();
  CHECK(last_reply.id == 2);
}

TEST_CASE_FIXTURE(ServedPeer, "a malformed request is refused before any work") {
  const auto check = [&](Body body, std::vector<Tensor> tensors, const char* naming) {
    send(std::move(body), std::move(tensors));
    check_refused(Fault::mistake, naming);
  };
  check(forward(), {}, "1 tensors");
  check(forward(), {hidden(2)}, "[2, 2]");
  check(forward({}), {hidden(0)}, "at least one token");
  check(forward({2, -1}), {hidden(1)}, "-1 tokens");
  check(forward({INT_MAX, INT_MAX}), {hidden(1)}, "context of 512");
  check(forward({200, 200}), {hidden(400)}, "max_batch_size (256)");
  check(Backward{forward()}, {hidden(1)}, "2 tensors");
  check(Backward{forward()}, {hidden(1), hidden(2)}, "[2, 2]");
  check(Result{}, {}, "not a request");
  CHECK(host.tasks.empty());
  CHECK(host.info().sessions == 0);
}

TEST_CASE_FIXTURE(ServedPeer, "a cancel stops its request, which is answered once") {
  send(forward(), {hidden(1)}, 1);
  send(Cancel{1}, {}, 0);
  check_refused(Fault::gone, "cancelled");
  CHECK(run_task().cancelled.stop_requested());
  CHECK((host.replies.empty() && host.tasks.empty()));
}

TEST_CASE_FIXTURE(ServedPeer, "a cancel may overtake its request") {
  send(Cancel{1}, {}, 0);
  send(forward(), {hidden(1)}, 1);
  check_refused(Fault::gone, "cancelled");
  CHECK(host.tasks.empty());
}

TEST_CASE_FIXTURE(ServedPeer, "a cancel touches nothing of another connection") {
  const Caller second_process{owner.peer, 5};
  send(forward(), {hidden(1)}, 1);
  send(Cancel{1}, {}, 0, second_process);
  send(Cancel{2}, {}, 0, second_process);
  send(forward(), {hidden(1)}, 2);
  CHECK(service->jobs() == 2);
}

TEST_CASE_FIXTURE(ServedPeer, "a peer's requests are bounded in number") {
  for (RequestId id = 0; id <= PeerService::max_jobs; ++id) send(forward(), {hidden(1)}, id + 1);
  check_refused(Fault::busy, "64 requests");
  CHECK(host.tasks.size() == PeerService::max_jobs);
}

TEST_CASE_FIXTURE(ServedPeer, "a peer's requests are bounded in bytes, until they are answered") {
  const std::size_t input_bytes = hidden(200).bytes().size();
  host.memory = RequestMemory(8 * input_bytes);
  for (RequestId id = 1; id <= 4; ++id) send(forward({200}), {hidden(200)}, id);
  check_refused(Fault::busy, "request_memory");
  CHECK(last_reply.id == 4);
  CHECK(host.memory.held() == 3 * input_bytes + input_bytes);  // Only one has an output to come.
  run_all();
  CHECK(host.replies.size() == 3);
  CHECK(host.memory.held() == 0);
}

TEST_CASE_FIXTURE(ServedPeer, "a pass that needs more than a peer's share still runs") {
  host.memory = RequestMemory(8 * hidden(200).bytes().size());
  send(Backward{forward({200})}, {hidden(200), hidden(200)}, 2);
  run_all();
  reply<Result>();
  CHECK(last_reply.id == 2);
}

TEST_CASE_FIXTURE(ServedPeer, "a draining node finishes its requests, and takes no more") {
  send(forward(), {hidden(1)}, 1);
  host.status.update([](NodeInfo& info) { info.record.state = NodeState::leaving; });
  send(forward(), {hidden(1)}, 2);
  check_refused(Fault::gone, "leaving");
  CHECK(host.status.is_used_beyond({}));
  run_all();
  reply<Result>();
  CHECK_FALSE(host.status.is_used_beyond({}));
}

TEST_CASE_FIXTURE(ServedPeer, "a service that is destroyed answers its requests") {
  send(forward(), {hidden(1)});
  service.reset();
  check_refused(Fault::gone, "stopped");
  CHECK(next_task().cancelled.stop_requested());
}

TEST_CASE_FIXTURE(ServedPeer, "info and dial-back requests need no device") {
  send(InfoRequest{});
  send(DialBack{Address::loopback(5)});
  CHECK(reply<NodeInfo>().record.blocks == BlockRange{2, 6});
  CHECK(host.dialled == std::vector{Address::loopback(5)});
  CHECK(host.tasks.empty());
}

TEST_CASE_FIXTURE(ServedPeer, "a peer is dialled back only now and then") {
  send(DialBack{Address::loopback(5)});
  send(DialBack{Address::loopback(6)});
  check_refused(Fault::busy, "dialled back once in");
  now += PeerService::between_dial_backs;
  send(DialBack{Address::loopback(7)});
  CHECK(host.dialled == std::vector{Address::loopback(5), Address::loopback(7)});
}

}  // namespace
}  // namespace floret::test
