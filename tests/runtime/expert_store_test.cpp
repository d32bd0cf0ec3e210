#include "runtime/experts/expert_store.hpp"

#include <algorithm>
#include <csignal>
#include <fstream>

#include <sys/resource.h>

#include "runtime/base/files.hpp"
#include "runtime/checkpoint/checked_file.hpp"
#include "tests/support/checks.hpp"

namespace floret::test {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

ExpertState state_after(std::uint64_t updates) {
  ExpertState state{updates,
                    {{"a.flags", Tensor(DType::boolean, {3})},
                     {"count", Tensor(DType::i64, {})},
                     {"empty", Tensor(DType::f32, {0})},
                     {"weight", Tensor(DType::f32, {2, 3})}}};
  for (const auto& [name, tensor] : state.tensors)
    std::ranges::fill(tensor.bytes(), static_cast<std::byte>(updates));
  return state;
}

struct Store : TemporaryFolder {
  ExpertUid uid = ExpertUid::parse("ffn.3.17");
  fs::path folder = path() / "ffn.3.17";
  std::unique_ptr<ExpertStore> store = std::make_unique<ExpertStore>(path());

  void save(std::uint64_t updates) const { store->save(uid, state_after(updates)); }

  void reopen() {
    store.reset();
    store = std::make_unique<ExpertStore>(path());
  }

  fs::path file(int number) const { return folder / fmt::format("{:08}.safetensors", number); }

  Names names() const {
    Names found;
    for (const auto& entry : fs::directory_iterator(folder)) found.insert(entry.path().filename());
    return found;
  }

  void check_loads(std::uint64_t updates) const {
    const ExpertState loaded = store->load(uid).value_or(ExpertState());
    REQUIRE(loaded.updates == updates);
    CHECK(loaded.tensors.size() == 4);
    for (const auto& [name, expected] : state_after(updates).tensors) {
      const Tensor& tensor = loaded.tensors.at(name);
      CHECK(tensor.dtype() == expected.dtype());
      CHECK(tensor.shape() == expected.shape());
      CHECK(std::ranges::equal(tensor.bytes(), expected.bytes()));
    }
  }
};

TEST_CASE_FIXTURE(Store, "an expert's store gives back the newest, and keeps three") {
  CHECK_FALSE(store->load(uid));
  for (int updates = 1; updates <= 5; ++updates) save(updates);
  reopen();
  CHECK(store->uids() == std::set{uid});
  check_loads(5);
  CHECK(names() == Names{"00000003.safetensors", "00000004.safetensors", "00000005.safetensors"});
}

TEST_CASE_FIXTURE(Store, "an expert's store removes drafts, and nothing else") {
  write_file(folder / "00000001.safetensors.draft-abcdef", "half");
  write_file(folder / "best.safetensors", "the operator's");
  write_file(path() / "notes.1", "not a folder");
  fs::create_directory(path() / "lost+found");
  reopen();
  CHECK(store->uids().empty());
  CHECK_FALSE(store->load(uid));
  for (int updates = 1; updates <= 4; ++updates) save(updates);
  CHECK(names() == Names{"00000002.safetensors", "00000003.safetensors", "00000004.safetensors",
                         "best.safetensors"});
}

TEST_CASE_FIXTURE(Store, "no changed byte of an expert's checkpoint, and no cut, goes unnoticed") {
  save(1);
  const std::string whole = read_file(file(1));
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= 1;
    for (const std::string& bytes : {changed, whole.substr(0, at)}) {
      std::ofstream(file(1)) << bytes;
      CHECK_THROWS_AS_MESSAGE(CheckedFile::read(file(1), 1), CheckedFile::Damaged, "at byte ", at);
    }
  }
}

TEST_CASE_FIXTURE(Store, "an expert's damaged files do not push its last good one out") {
  for (int updates = 1; updates <= 3; ++updates) save(updates);
  fs::resize_file(file(3), 0);
  fs::resize_file(file(2), fs::file_size(file(2)) - 1);
  check_loads(1);
  save(7);
  save(8);
  check_loads(8);
  CHECK(names() == Names{"00000001.safetensors", "00000002.damaged", "00000003.damaged",
                         "00000004.safetensors", "00000005.safetensors"});
}

TEST_CASE_FIXTURE(Store, "an expert's file that cannot be read just now is not taken for damaged") {
  save(1);
  save(2);
  const fs::path away = path() / "away";
  fs::rename(file(2), away);
  fs::create_symlink(file(2), file(2));
  check_fails(Fault::mistake, "cannot read " + file(2).string(), [&] { store->load(uid); });
  CHECK(names() == Names{"00000001.safetensors", "00000002.safetensors"});
  fs::rename(away, file(2));
  check_loads(2);
}

TEST_CASE_FIXTURE(Store, "an expert with only damaged files is refused at every start") {
  save(1);
  fs::resize_file(file(1), 20);
  for (int start = 0; start < 2; ++start) {
    reopen();
    CHECK(store->uids() == std::set{uid});
    check_fails(Fault::mistake, file(1).string() + " is damaged", [&] { store->load(uid); });
  }
}

TEST_CASE_FIXTURE(Store, "an expert's checkpoint of a later format is refused, not passed over") {
  save(1);
  CheckedFile{{}, {{"version", "2"}}}.write(file(2));
  check_fails(Fault::mistake, "format version 2", [&] { store->load(uid); });
  CHECK(fs::exists(file(2)));
}

TEST_CASE_FIXTURE(Store, "an expert's save that fails leaves the folder as it was") {
  for (int updates = 1; updates <= 3; ++updates) save(updates);
  const Names before = names();
  rlimit usual{};
  REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
  const rlimit small{100, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  REQUIRE(setrlimit(RLIMIT_FSIZE, &small) == 0);
  check_fails(Fault::internal, "File too large", [&] { save(4); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  CHECK(names() == before);
  check_loads(3);
}

TEST_CASE_FIXTURE(Store, "an expert's store refuses a folder that it cannot have") {
  check_fails(Fault::mistake, "another node is using", [&] { ExpertStore second(path()); });
  write_file(path() / "file", "");
  check_fails(Fault::mistake, "cannot make", [&] { ExpertStore below(path() / "file" / "x"); });
}

}  // namespace
}  // namespace floret::test
