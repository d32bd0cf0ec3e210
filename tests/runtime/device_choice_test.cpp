#include "runtime/config/device_choice.hpp"

#include "tests/support/checks.hpp"

namespace floret::test {
namespace {

constexpr int must_not_count = -1;

/// Each device's name, kernels and threads.
std::string chosen(std::string_view settings, int gpus) {
  const auto config = NodeConfig::parse(fmt::format(R"({{"threads": 4, {}}})", settings));
  std::string text;
  for (const ComputeOptions& options : choose_devices(config, [&] {
         CHECK(gpus != must_not_count);
         return gpus;
       })) {
    text += fmt::format("[{} {} {}]", to_string(options.device),
                        options.kernels == Kernels::tuned ? "tuned" : "libtorch", options.threads);
  }
  return text;
}

TEST_CASE("a model goes on every GPU, or else on the CPU") {
  CHECK(chosen(R"("model": "m")", 0) == "[cpu tuned 4]");
  CHECK(chosen(R"("model": "m")", 2) == "[cuda:0 libtorch 4][cuda:1 libtorch 4]");
  CHECK(chosen(R"("model": "m", "kernels": "libtorch")", 0) == "[cpu libtorch 4]");
  CHECK(chosen(R"("model": "m", "kernels": "libtorch")", 1) == "[cuda:0 libtorch 4]");
}

TEST_CASE("a node that has no use for a GPU does not look for one") {
  for (const char* settings : {R"("model": "m", "kernels": "tuned")",
                               R"("model": "m", "device": "cpu")", R"("num_experts": 1)"}) {
    CHECK(chosen(settings, must_not_count) == "[cpu tuned 4]");
  }
}

TEST_CASE("devices that are named are taken in that order, present or not") {
  CHECK(chosen(R"("device": "cuda")", 2) == "[cuda:0 libtorch 4][cuda:1 libtorch 4]");
  CHECK(chosen(R"("device": "cuda")", 0) == "[cuda:0 libtorch 4]");
  CHECK(chosen(R"("device": "cuda:3, cuda:1")", 0) == "[cuda:3 libtorch 4][cuda:1 libtorch 4]");
  CHECK(chosen(R"("device": "cpu,cpu")", 2) == "[cpu tuned 2][cpu tuned 2]");
}

TEST_CASE("a choice of devices that makes no sense is refused") {
  const auto check_refused = [](std::string_view settings, std::string_view naming) {
    check_fails(Fault::mistake, naming, [&] { chosen(settings, 2); });
  };
  for (const char* name : {"gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:999", "cpu:0"}) {
    check_refused(fmt::format(R"("device": "{}")", name), "write cpu, cuda or cuda:N");
  }
  check_refused(R"("device": ",")", "from 1 to 64");
  check_refused(R"("device": "cuda,cuda:1")", "each GPU has its number");
  check_refused(R"("device": "cuda:0,cpu")", "second node");
  check_refused(R"("device": "cuda", "kernels": "tuned")", "CPU only");
  check_refused(R"("device": "cuda:1", "kernels": "tuned")", "CPU only");
}

}  // namespace
}  // namespace floret::test
