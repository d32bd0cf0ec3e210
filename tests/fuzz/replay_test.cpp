#include <algorithm>
#include <filesystem>

#include <doctest/doctest.h>

#include "runtime/base/files.hpp"
#include "tests/fuzz/target.hpp"

namespace floret::fuzz {
namespace {

std::vector<const Target*> targets() {
  return {&wire, &records, &encodings, &safetensors, &tokenizer, &templates, &config, &api};
}

}  // namespace

TEST_CASE("each fuzz target accepts its seeds, and survives them cut short") {
  for (const Target* target : targets()) {
    const Inputs seeds = target->seeds();
    CAPTURE(std::string(target->name));
    REQUIRE_FALSE(seeds.empty());
    for (std::size_t seed = 0; seed < seeds.size(); ++seed) {
      CAPTURE(seed);
      CHECK(target->run(seeds[seed]));
      CHECK_NOTHROW(target->run(seeds[seed].substr(0, seeds[seed].size() / 2)));
    }
    CHECK_FALSE(target->run("\xFF"));
  }
}

TEST_CASE("what the fuzzer has found stays mended") {
  int replayed = 0;
  for (const auto& file : std::filesystem::directory_iterator(FINDINGS)) {
    const std::string name = file.path().filename();
    CAPTURE(name);
    const auto all = targets();
    const auto target = std::ranges::find(all, name.substr(0, name.find('-')), &Target::name);
    REQUIRE_MESSAGE(target != all.end(), "a finding's name is TARGET-CAUSE");
    CHECK_NOTHROW((*target)->run(read_file(file)));
    ++replayed;
  }
  CHECK(replayed > 0);
}

}  // namespace floret::fuzz
