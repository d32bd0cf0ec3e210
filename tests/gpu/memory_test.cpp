// What a GPU's memory holds, and what happens when it is full.
#include "runtime/placement/memory.hpp"

#include <chrono>
#include <thread>

#include <malloc.h>

#include "runtime/base/error.hpp"
#include "tests/gpu/on_gpu.hpp"

namespace floret::test {
namespace {

simulated::Gpu& gpu() { return simulated::gpu(0); }

/// LibTorch's own thread lets go of a backward pass a moment after it has reported its end.
bool falls_to(std::size_t used) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  while (gpu().used > used && std::chrono::steady_clock::now() < deadline)
    std::this_thread::yield();
  return gpu().used <= used;
}

double settled_resident_memory() {
  malloc_trim(0);
  return static_cast<double>(resident_memory());
}

TEST_CASE("a block takes its block_bytes on the GPU, and leaves no copy in main memory") {
  for (const std::string name : {"llama", "mixtral"}) {
    for (const WeightType weights : weight_types) {
      INFO(name, " ", name_of(weights));
      const Model model(open_checkpoint(fixture(name)), on_gpu(weights));
      REQUIRE(falls_to(0));
      simulated::take_pinned_peak();
      std::vector<std::shared_ptr<const Block>> blocks(40);
      for (auto& block : blocks) block = model.load_block(0);
      const auto used = static_cast<double>(gpu().used);
      const auto planned = static_cast<double>(blocks.size() * model.block_bytes());
      CHECK(used > 0.85 * planned);
      CHECK(used < 1.15 * planned);
      CHECK(simulated::take_pinned_peak() == 0);

      // The simulated GPU's memory is the process's too, so a copy would make it twice as much.
      const double before = settled_resident_memory();
      blocks.clear();
      CHECK(before - settled_resident_memory() < 1.5 * used);
    }
  }
}

TEST_CASE("pages take no more than their page_bytes on the GPU") {
  const Model model(open_checkpoint(fixture("llama")), on_gpu(WeightType::int8));
  REQUIRE(falls_to(0));
  const Engine engine(model, 100);
  // page_bytes is rounded up to the system's pages, which a GPU does not need.
  const std::size_t token =
      sizeof(std::uint16_t) * 2 * model.shape().kv_heads * model.shape().head_size;
  CHECK(gpu().used == token * page_tokens * 100);
  CHECK(gpu().used <= 100 * model.page_bytes());
}

/// Leaves the GPU so many bytes to spare, for as long as it lives.
class Shortage {
public:
  explicit Shortage(std::size_t spare) : capacity_(gpu().capacity.exchange(gpu().used + spare)) {}
  Shortage(const Shortage&) = delete;
  Shortage& operator=(const Shortage&) = delete;
  ~Shortage() { gpu().capacity = capacity_; }

private:
  std::size_t capacity_;
};

/// Tries with more and more memory, so that it runs out at many places before there is enough.
template <class Action>
auto after_running_out(Action action) {
  const std::size_t used = gpu().used;
  for (std::size_t spare = 0;; spare += spare / 4 + 512) {
    CAPTURE(spare);
    REQUIRE(spare < gpu().capacity);
    try {
      const Shortage shortage(spare);
      auto result = action();
      CHECK(spare > 0);
      return result;
    } catch (const Error& error) {
      CHECK(error.fault() == Fault::busy);
      CHECK(std::string_view(error.what()).starts_with("cuda:0 is out of memory"));
      CHECK(falls_to(used));
    }
  }
}

TEST_CASE("a full GPU is busy, and loses nothing") {
  for (const std::string name : {"llama", "mixtral"}) {
    CAPTURE(name);
    Loaded loaded(fixture(name), on_gpu());
    const Tensor input = expected(name, "input");
    const Tensor output = expected(name, "output");
    const std::array lengths{70, 70};
    loaded.engine = after_running_out([&] { return Engine(loaded.model, Loaded::cache_pages); });
    loaded.blocks[1] = after_running_out([&] { return loaded.model.load_block(1); });

    const CachedRow row = loaded.open_row(70);
    for (const auto& cut : {std::pair{0, 50}, {50, 51}, {51, 70}}) {
      const auto step = [&] { return loaded.step(row, input, cut.first, cut.second); };
      CHECK(largest_difference(after_running_out(step), output.slice(cut.first, cut.second)) <
            1e-4);
    }
    const auto forward = [&] { return loaded.engine.forward(loaded.blocks, input, lengths); };
    CHECK(largest_difference(after_running_out(forward), output) < 1e-4);

    const AdapterPart values = random_part(loaded.model, 0, 4, 1);
    const auto pack = [&] { return loaded.model.pack_adapter(0, values); };
    const auto gradients_with = [&](const HeldPart& part) {
      const Tensor sums = random_tensor({part.values}, 2);
      return std::pair{
          loaded.engine.backward(*loaded.blocks[0], input, output, lengths, {part.packed}, sums),
          sums};
    };
    const auto wanted = gradients_with(pack());
    const HeldPart part = after_running_out(pack);
    const auto gradients = after_running_out([&] { return gradients_with(part); });
    CHECK(same_bits(gradients.first, wanted.first));
    CHECK(same_bits(gradients.second, wanted.second));
  }
}

}  // namespace
}  // namespace floret::test
