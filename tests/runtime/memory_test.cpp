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
  using Free = std::vector<std::pair<const char*, std::uint64_t>>;

  MemoryPlan plan(std::uint64_t free = 1'000'000) const { return plan_on({{"cpu", free}}); }

  MemoryPlan plan_on(const Free& free) const {
    std::vector<DeviceMemory> devices;
    for (const auto& [name, bytes] : free) devices.push_back({DeviceName::parse(name), bytes});
    return plan_memory(
        config, {{.num_blocks = 12, .hidden_size = 1}, 9744, 1, smaller, expert_bytes}, devices);
  }

  std::vector<int> shares_on(const Free& free) const {
    std::vector<int> blocks;
    for (const MemoryPlan::Share& share : plan_on(free).shares) blocks.push_back(share.blocks);
    return blocks;
  }

  std::vector<std::pair<WeightType, std::uint64_t>> smaller;
  std::uint64_t expert_bytes = 0;
  NodeConfig config{.max_batch_size = 10};
};

TEST_CASE_FIXTURE(Planning, "a node takes as many blocks as fit with their cache and scratch") {
  CHECK(plan().blocks() == 12);
  CHECK(plan(100'000).blocks() == 7);
  config.max_memory = 50'800;
  CHECK(plan().blocks() == 5);
  CHECK(plan().cache_pages() == 5 * 256);
  config.max_memory = 50'799;
  CHECK(plan().blocks() == 4);
  config.kv_cache_size = 30'000;
  CHECK(plan().blocks() == 2);
  CHECK(plan().cache_pages() == 30'000);
}

TEST_CASE_FIXTURE(Planning, "blocks that were asked for overrule an estimate, but not a limit") {
  config.blocks = {2, 8};
  CHECK(plan(1000).blocks() == 6);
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

TEST_CASE_FIXTURE(Planning, "GPUs share the blocks and the cache by their free memory") {
  const Free unequal{{"cuda:0", 1'000'000}, {"cuda:1", 2'000'000}, {"cuda:2", 1000}};
  CHECK(shares_on(unequal) == std::vector{4, 8, 0});
  config.kv_cache_size = 3000;
  CHECK(plan_on(unequal).shares.at(0).cache_pages == 1000);
  CHECK(plan_on(unequal).shares.at(1).cache_pages == 2000);
}

TEST_CASE_FIXTURE(Planning, "each GPU holds whole blocks, and scratch of its own") {
  CHECK(shares_on({{"cuda:0", 38'500}, {"cuda:1", 26'000}}) == std::vector{3, 2});
  CHECK(shares_on({{"cuda:0", 38'495}, {"cuda:1", 25'995}}) == std::vector{2, 1});
  check_fails(Fault::mistake, "memory to spare on cuda:1",
              [&] { plan_on({{"cuda:0", 1000}, {"cuda:1", 9000}}); });
}

TEST_CASE_FIXTURE(Planning, "pinned blocks may overrun the CPU's estimate, but not a GPU") {
  config.num_blocks = 12;
  CHECK(shares_on({{"cpu", 50'000}}) == std::vector{12});
  check_fails(Fault::mistake, "on cuda:0", [&] { plan_on({{"cuda:0", 50'000}}); });
}

TEST_CASE_FIXTURE(Planning, "max_memory is for all GPUs together, and cannot exceed what is free") {
  expert_bytes = 50'000;  // They stay in the machine's.
  config.max_memory = 63'000;
  CHECK(shares_on({{"cuda:0", 1'000'000}, {"cuda:1", 2'000'000}}) == std::vector{2, 4});
  CHECK(shares_on({{"cuda:0", 31'000}}) == std::vector{3});
  CHECK(plan().blocks() == 1);
}

TEST_CASE_FIXTURE(Planning, "a device that is named twice has its memory once") {
  for (const char* name : {"cpu", "cuda:0"}) {
    config.max_memory.reset();
    CHECK(shares_on({{name, 100'000}, {name, 100'000}}) == std::vector{3, 3});
    config.max_memory = 42'000;
    CHECK(shares_on({{name, 100'000}, {name, 100'000}}) == std::vector{2, 2});
  }
}

TEST_CASE("a node's speed is that of a token through all of its devices") {
  const MemoryPlan plan{{{.blocks = 6}, {.blocks = 0}, {.blocks = 2}}};
  // Six blocks in 1 s, and two in 1 s. The idle device is never asked.
  CHECK(plan.speed([](int device) { return std::array{6.F, 0.F, 2.F}.at(device); }) == 4);
  CHECK(plan.speed([](int device) { return std::array{6.F, 9.F, 0.F}.at(device); }) == 0);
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
