#include "runtime/placement/memory.hpp"

#include "runtime/base/files.hpp"
#include "runtime/placement/speed_cache.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/private_home.hpp"
#include "tests/support/records.hpp"

namespace floret::test {
namespace {

struct Machine : TemporaryFolder {
  Machine() { write("proc/meminfo", "MemTotal: 9000 kB\nMemFree: 1 kB\nMemAvailable: 1000 kB\n"); }

  void write(const char* file, std::string_view text) const { write_file(path() / file, text); }
  std::uint64_t free() const { return free_memory(path()); }
};

TEST_CASE_FIXTURE(Machine, "free memory is the machine's, where no cgroup sets a limit") {
  CHECK(free() == 1'024'000);
  write("proc/self/cgroup", "4:memory:/\n0::/\n");
  write("sys/fs/cgroup/memory.max", "max\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  CHECK(free() == 1'024'000);
}

TEST_CASE_FIXTURE(Machine, "the tightest cgroup above counts, less what it can reclaim") {
  write("proc/self/cgroup", "0::/user/job\n");
  write("sys/fs/cgroup/user/job/memory.max", "8000\n");
  write("sys/fs/cgroup/user/memory.max", "9000\n");
  write("sys/fs/cgroup/user/memory.current", "5000\n");
  write("sys/fs/cgroup/user/memory.stat", "active_file 7\ninactive_file 2000\n");
  CHECK(free() == 6000);
  write("sys/fs/cgroup/user/job/memory.current", "8001\n");
  CHECK(free() == 0);
}

TEST_CASE_FIXTURE(Machine, "a version 1 cgroup is found, though a container mounts it as root") {
  write("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/memory.stat", "inactive_file 7\ntotal_inactive_file 1000\n");
  CHECK(free() == 5000);
}

/// A block takes 9,744 bytes and its default cache 256; scratch takes 800.
struct Planning {
  MemoryPlan plan(std::uint64_t free = 1'000'000) const {
    return plan_memory(config, {{.num_blocks = 12, .hidden_size = 1}, 9744, 1, smaller}, free);
  }

  std::vector<std::pair<WeightType, std::uint64_t>> smaller;
  NodeConfig config{.max_batch_size = 10};
};

TEST_CASE_FIXTURE(Planning, "a node takes as many blocks as fit with their cache and scratch") {
  CHECK(plan().blocks == 12);
  CHECK(plan(100'000).blocks == 7);
  config.max_memory = 50'800;
  CHECK(plan().blocks == 5);
  CHECK(plan().cache_pages == 5 * 256);
  config.max_memory = 50'799;
  CHECK(plan().blocks == 4);
  config.kv_cache_size = 30'000;
  CHECK(plan().blocks == 2);
  CHECK(plan().cache_pages == 30'000);
}

TEST_CASE_FIXTURE(Planning, "blocks that were asked for overrule an estimate, but not a limit") {
  config.blocks = {2, 8};
  CHECK(plan(1000).blocks == 6);
  config.max_memory = 1000;
  check_fails(Fault::mistake, "59.4 KiB with cache and scratch, and max_memory", [&] { plan(); });
}

TEST_CASE_FIXTURE(Planning, "what does not fit is told what smaller weights would take") {
  smaller = {{WeightType::int8, 4744}, {WeightType::int4, 2744}};
  config.blocks = {2, 8};
  config.max_memory = 1000;
  check_fails(Fault::mistake, "--weights int8 they would take 30.1 KiB", [&] { plan(); });
  check_fails(Fault::mistake, "--weights int4 they would take 18.4 KiB", [&] { plan(); });
}

TEST_CASE_FIXTURE(Planning, "a plan that could serve nothing is refused") {
  check_fails(Fault::mistake, "memory to spare", [&] { plan(1000); });
  config.kv_cache_size = 11;
  check_fails(Fault::mistake, "kv_cache_size must be at least 12 B", [&] { plan(); });
  config.num_blocks = 13;
  check_fails(Fault::mistake, "has 12 blocks", [&] { plan(); });
}

TEST_CASE_FIXTURE(PrivateHome,
                  "a measured speed is kept for its own thread count, unless damaged") {
  const SpeedCache cache(model_of_depth(4), {}, 2);
  CHECK_FALSE(cache.load());
  cache.save(12.5);
  CHECK(cache.load() == 12.5);
  CHECK_FALSE(SpeedCache(model_of_depth(4), {}, 1).load());
  const auto file = std::filesystem::directory_iterator(path() / "cache/speed-1")->path();
  CHECK(read_file(file) == "12.5\n");
  write_file(file, "-3\n");
  CHECK_FALSE(cache.load());
}

}  // namespace
}  // namespace floret::test
