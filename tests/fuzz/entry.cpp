// libFuzzer's side of the target that FUZZ_TARGET names.

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>

#include <sys/time.h>

#include "runtime/base/text.hpp"
#include "tests/fuzz/mutator.hpp"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer chose these names.
extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t room);

namespace floret::fuzz {
namespace {

const Target& target = FUZZ_TARGET;

void write_seeds_and_dictionary(const std::filesystem::path& folder) {
  const Inputs seeds = target.seeds();
  std::set<std::string_view> words{next_part};
  for (const std::string_view word : split(target.words, " \n")) words.insert(word);
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    std::ofstream(folder / "corpus" / fmt::format("seed-{}", i)) << seeds[i];
    for (const std::string_view word : split(seeds[i], " \r\n\"'{}[](),:.|")) {
      if (word.size() > 1 && word.size() < 32 && printable(word, 32) == word) words.insert(word);
    }
  }
  std::ofstream dictionary(folder / "dictionary");
  for (const std::string_view word : words) {
    dictionary << '"';
    for (const unsigned char byte : word) dictionary << fmt::format("\\x{:02x}", byte);
    dictionary << "\"\n";
  }
}

std::string change_text(std::string text) {
  const std::size_t size = text.size();
  text.resize(size + 64);
  text.resize(LLVMFuzzerMutate(text.data(), size, text.size()));
  return text;
}

// libFuzzer's own timeout goes by the wall clock, so a busy machine would make findings.
void abort_after_cpu_seconds(int seconds) {
  const itimerval limit{.it_value = {.tv_sec = seconds}};
  setitimer(ITIMER_PROF, &limit, nullptr);
}

}  // namespace

/// With `--prepare FOLDER` it only fills that.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  if (*count == 3 && std::string_view((*arguments)[1]) == "--prepare") {
    write_seeds_and_dictionary((*arguments)[2]);
    std::_Exit(0);
  }
  std::signal(SIGPROF, [](int) { std::abort(); });
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  abort_after_cpu_seconds(10);
  target.run({data, size});
  abort_after_cpu_seconds(0);
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t room,
                                               unsigned seed) {
  static const Inputs seeds = target.seeds();
  std::minstd_rand random(seed);
  const auto changed =
      random() % 4 == 0 ? std::nullopt : change_json({data, size}, seeds, change_text, random);
  if (!changed || changed->size() > room) return LLVMFuzzerMutate(data, size, room);
  return std::ranges::copy(*changed, data).out - data;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace floret::fuzz

// The readers of config files ask whether a model is a folder. This takes the library's place, so
// that no path of the fuzzer's making reaches the disk.
std::filesystem::file_status std::filesystem::status(const path&, std::error_code&) noexcept {
  return file_status(file_type::not_found);
}
