#include "runtime/adapter/adapter.hpp"
#include "runtime/cache/activation_cache.hpp"
#include "runtime/cache/waiting_room.hpp"
#include "runtime/config/node_config.hpp"
#include "runtime/experts/expert_schema.hpp"
#include "runtime/routing/node_table.hpp"
#include "runtime/scheduling/task_pool.hpp"
#include "runtime/serving/step_order.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/served_peer.hpp"

// Both sides of bounds in docs/limits.md, with its figures.

namespace floret::test {
namespace {

using namespace std::chrono_literals;

/// `attempt` takes a size. It must accept the limit, and refuse one more.
template <class Attempt>
void check_limit(int limit, std::string_view naming, Attempt attempt) {
  CAPTURE(naming);
  CHECK_NOTHROW(attempt(limit));
  check_fails(Fault::mistake, naming, [&] { attempt(limit + 1); });
}

/// With commas between, and each with its number in the place of any {}.
std::string list_of(int count, std::string_view entry) {
  std::string list;
  for (int i = 0; i < count; ++i) list += (i == 0 ? "" : ",") + fmt::format(fmt::runtime(entry), i);
  return list;
}

void parse_setting(std::string_view key, std::string_view value) {
  NodeConfig::parse(fmt::format(R"({{"num_experts": 1, "{}": {}}})", key, value));
}

TEST_CASE("a setting may reach its limit, which is named to one more") {
  for (const auto& [key, limit] : {std::pair{"max_batch_size", 1'048'576},
                                   {"num_handlers", 1024},
                                   {"hidden_dim", 65'536},
                                   {"sequence_length", 65'536}}) {
    check_limit(limit, fmt::format("not between 1 and {}", limit),
                [&](int size) { parse_setting(key, std::to_string(size)); });
  }
  check_limit(64, "a name may have 64 bytes",
              [](int size) { parse_setting("name", '"' + std::string(size, 'n') + '"'); });
}

TEST_CASE("a record may last for an hour") {
  check_limit(3600, "at most an hour",
              [](int seconds) { parse_setting("expiration", std::to_string(seconds)); });
}

TEST_CASE("a node may have 64 devices") {
  check_limit(64, "from 1 to 64 devices",
              [](int count) { parse_setting("device", '"' + list_of(count, "cuda:{}") + '"'); });
}

TEST_CASE("a node may preload 256 adapters, with names of 64 bytes") {
  const auto preload = [](const std::string& entries) {
    NodeConfig::parse(R"({"model": "m", "adapters": [)" + entries + "]}");
  };
  check_limit(256, "may preload 256 adapters",
              [&](int count) { preload(list_of(count, R"("a{}=dir")")); });
  check_limit(64, "a name of up to 64",
              [&](int size) { preload('"' + std::string(size, 'n') + R"(=dir")"); });
}

TEST_CASE("a LoRA may have a rank of 4,096, and adapt 1,024 layers of a block") {
  check_limit(4096, "must be from 1 to 4096", [](int rank) {
    return AdapterLayout{.low_ranks = {{"layer", 1, 1, rank, 1}}}.size();
  });
  check_limit(1024, "a block may adapt 1024 layers", [](int layers) {
    return AdapterLayout{.low_ranks = std::vector<LowRank>(layers, {"layer", 1, 1, 1, 1})}.size();
  });
}

TEST_CASE("the smallest adapted block counts as 64 KiB of its owner's half") {
  check_limit(8, "more than the 512.0 KiB that one client may have", [](int blocks) {
    AdapterShelf shelf(1U << 20U);
    for (int block = 0; block < blocks; ++block)
      shelf.put({{1}, block, {1}}, 1, stand_in_part(1, 4));
  });
}

TEST_CASE_FIXTURE(ServedPeer, "the gradients of one backward request must fit in a message") {
  const auto go_back = [&](std::uint8_t key, std::int64_t values) {
    host.shelf->put({owner.peer, 2, {key}}, key, stand_in_part(values, 4));
    send(Backward{{"digest", {2, 3}, {1}, {.keys = {{key}}}}}, {hidden(1), hidden(1)});
  };
  const std::int64_t most = (512 << 20) / 4 - std::ssize(hidden(1).floats());
  go_back(1, most + 1);
  check_refused(Fault::mistake, "a message's limit of 512.0 MiB");
  go_back(2, most);
  CHECK(host.tasks.size() == 1);
}

TEST_CASE("a node may host 8,192 experts, however they are named") {
  const auto host = [](const std::string& members) { NodeConfig::parse("{" + members + "}"); };
  check_limit(8192, "8192", [&](int count) { host(fmt::format(R"("num_experts": {})", count)); });
  check_limit(8192, "up to 8192 experts",
              [&](int count) { host(fmt::format(R"("expert_pattern": "e.[0:{}]")", count)); });
  check_limit(8192, "up to 8192 experts",
              [&](int count) { host(R"("expert_uids": ")" + list_of(count, "e.{}") + '"'); });
}

TEST_CASE("a uid has a name of up to 32 bytes, and 8 coordinates up to 999,999") {
  constexpr std::string_view refusal = "not an expert's uid";
  check_limit(32, refusal, [](int size) { ExpertUid::parse(std::string(size, 'e') + ".0"); });
  check_limit(8, refusal, [](int count) {
    ExpertUid::parse(to_string(ExpertUid{"e", std::vector(count, 0)}));
  });
  check_limit(999'999, refusal, [](int most) { ExpertUid::parse(fmt::format("e.{}", most)); });
}

TEST_CASE("an expert may have 8 inputs and 8 outputs") {
  const auto check = [](int inputs, int outputs) {
    const TensorHeader rows{DType::f32, {-1, 2}};
    ExpertSchema{"custom", std::vector(inputs, rows), std::vector(outputs, rows)}.check();
  };
  check_limit(8, "from 1 to 8 inputs", [&](int count) { check(count, 8); });
  check_limit(8, "from 1 to 8 outputs", [&](int count) { check(8, count); });
}

TEST_CASE("16 steps of a session may be on their way") {
  check_limit(16, "more than 16 ahead of its turn", [](int steps) {
    StepOrder order;
    for (std::uint32_t i = 0; std::cmp_less(i, steps); ++i) order.add({Step{.sequence = i}});
  });
}

TEST_CASE_FIXTURE(ServedPeer, "a session may have 256 rows") {
  Open open{1, "digest", {2, 6}, 257};
  send(open);
  check_refused(Fault::mistake, "256 rows");
  open.rows = 256;
  send(open);
  CHECK(host.reservations.size() == 1);
}

TEST_CASE("the inputs of 1,024 passes are kept, for 10 minutes") {
  ActivationCache cache(1U << 30U);
  const Forward pass{"digest", {0, 2}, {1}};
  const std::size_t bytes_of_one = 2 * hidden(1).bytes().size();
  for (int i = 0; i < 1025; ++i) cache.offer({1}, pass, {hidden(1), hidden(1)}, Time{});
  cache.expire(Time{10min - 1ns});
  CHECK(cache.bytes() == 1024 * bytes_of_one);
  cache.expire(Time{10min});
  CHECK(cache.bytes() == 0);
}

// Their own tests go by these names, or set smaller ones.
TEST_CASE("the bounds on tasks, waiting sessions, known nodes and dial-backs are as documented") {
  CHECK(PoolLimits{}.max_tasks == 1024);
  CHECK(PoolLimits{}.max_tasks_of_one == 512);
  CHECK(WaitingRoom::capacity == 1024);
  CHECK(NodeTable::capacity == 4096);
  CHECK(PeerService::between_dial_backs == 1s);
}

}  // namespace
}  // namespace floret::test
