#include "kernels/survey.hpp"

#include "tests/kernels/harness.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/private_home.hpp"

namespace floret::test {
namespace {

/// With speeds that are known already: 100 blocks a second as a client computes, and 1000
/// otherwise.
double seconds_for_head(const std::string& name, Kernels kernels) {
  const PrivateHome home;
  NodeConfig config;
  config.model = fixture(name).string();
  config.devices = std::vector<DeviceName>(1);
  config.kernels = kernels;
  const auto checkpoint = open_checkpoint(fixture(name));
  for (const Kernels each : {Kernels::tuned, Kernels::libtorch}) {
    const Model model(checkpoint, {.kernels = each, .threads = config.compute.threads});
    speed_cache_of(model, describe_model(*checkpoint, model.shape()), config)
        .save(each == Kernels::tuned ? 100 : 1000);
  }
  const Survey survey = take_survey(config, {});
  return survey.head_in_blocks / survey.blocks_per_second;
}

constexpr double head = 211 * 84;
constexpr double attention = 84 * (84 + 28 + 28 + 84);

/// Blocks are padded to whole panels.
doctest::Approx about(double seconds) { return doctest::Approx(seconds).epsilon(0.15).scale(0); }

TEST_CASE("the head is priced against the experts that a token reads, not all of them") {
  CHECK(seconds_for_head("mixtral", Kernels::tuned) ==
        about(head / (attention + 5 * 84 + 2 * 3 * 84 * 51) / 100));
}

TEST_CASE("the head is priced at a client's speed, however fast the nodes' kernels are") {
  for (const Kernels kernels : {Kernels::tuned, Kernels::libtorch}) {
    CHECK(seconds_for_head("llama", kernels) == about(head / (attention + 3 * 84 * 139) / 100));
  }
}

}  // namespace
}  // namespace floret::test
