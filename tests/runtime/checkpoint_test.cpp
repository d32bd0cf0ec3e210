#include "runtime/checkpoint/checkpoint.hpp"

#include <fstream>

#include <nlohmann/json.hpp>

#include "runtime/base/files.hpp"
#include "runtime/checkpoint/checked_file.hpp"
#include "runtime/hub/settings.hpp"
#include "tests/support/checks.hpp"

namespace floret {
namespace {

using test::check_fails;

std::string safetensors(std::string_view header, std::string_view data) {
  std::string file;
  for (unsigned shift = 0; shift < 64; shift += 8)
    file += static_cast<char>(header.size() >> shift);
  return file.append(header).append(data);
}

std::string entry(std::string_view name, std::string_view shape, std::string_view offsets) {
  return fmt::format(R"("{}": {{"dtype": "F16", "shape": {}, "data_offsets": {}}})", name, shape,
                     offsets);
}

std::string two_tensors() {
  return safetensors("{" + entry("a", "[2]", "[0, 4]") + "," + entry("b", "[1]", "[4, 6]") + "}",
                     "aaaabb");
}

struct ModelFolder : test::TemporaryFolder {
  ModelFolder() {
    write("config.json", "{}");
    write("model.safetensors", two_tensors());
  }

  void write(const char* file, std::string_view content) const {
    std::ofstream(path() / file) << content;
  }

  Checkpoint open() const { return Checkpoint(Repository::open(path())); }

  void check_refused(std::string_view naming) const {
    check_fails(Fault::mistake, naming, [&] { open(); });
  }

  bool is_mapped() const { return read_file("/proc/self/maps").find(path()) != std::string::npos; }
};

TEST_CASE_FIXTURE(ModelFolder, "a tensor stays mapped until its last copy is gone") {
  Tensor copy;
  {
    const Checkpoint checkpoint = open();
    CHECK_FALSE(is_mapped());
    copy = checkpoint.map("b").reshape({1, 1});
  }
  CHECK(is_mapped());
  CHECK(copy.bytes().front() == std::byte{'b'});
  copy = {};
  CHECK_FALSE(is_mapped());
}

TEST_CASE_FIXTURE(ModelFolder, "a missing tensor is absent, and refused by name when mapped") {
  CHECK(open().find("a").value_or(Checkpoint::Entry{}).shape == Shape{2});
  CHECK_FALSE(open().find("c"));
  check_fails(Fault::mistake, "no tensor 'c'", [&] { open().map("c"); });
}

TEST_CASE_FIXTURE(ModelFolder, "a file cut at any length is refused as truncated") {
  const Checkpoint opened_before = open();
  const std::string whole = two_tensors();
  for (std::size_t length = 0; length < whole.size(); ++length) {
    write("model.safetensors", whole.substr(0, length));
    check_refused("model.safetensors is truncated");
    check_fails(Fault::mistake, "is truncated", [&] { opened_before.map("b"); });
  }
}

TEST_CASE_FIXTURE(ModelFolder, "a corrupt header is refused, naming the file and the flaw") {
  const std::vector<std::pair<std::string, std::string>> flaws{
      {entry("a", "[3]", "[0, 4]"), "takes 6 bytes, but has 4"},
      {entry("a", "[2]", "[0, 4]") + "," + entry("b", "[1]", "[2, 4]"), "'b' overlaps"},
      {entry("a", "[1]", "[2, 4]"), "gap before tensor 'a'"},
      {entry("a", "[1]", "[0, 2]"), "2 bytes follow"},
      {entry("a", "[4294967296, 4294967296]", "[0, 4]"), "no tensor can have the shape"},
      {entry("a", "[-2]", "[0, 4]"), "lacks a valid"},
      {entry("a", "[2.0]", "[0, 4]"), "lacks a valid"},
      {entry("a", "[2]", "[4, 0]"), "lacks a valid"},
      {entry("a", "[2]", "[0]"), "lacks a valid"},
      {entry("a", "[2]", "[18446744073709551611, 18446744073709551615]"), "lacks a valid"},
      {R"("a": 7)", "lacks a valid"},
      {R"("a": {})", "lacks a valid"},
      {R"("a")", "not valid JSON"},
  };
  for (const auto& [entries, flaw] : flaws) {
    write("model.safetensors", safetensors("{" + entries + "}", "1234"));
    check_refused(flaw);
    check_refused("model.safetensors");
  }
  write("model.safetensors", safetensors("[]", ""));
  check_refused("not a JSON object");
  write("model.safetensors", std::string(16, '\xff'));
  check_refused("the limit is 100000000");
}

TEST_CASE_FIXTURE(ModelFolder, "other formats under the name of safetensors are recognised") {
  write("model.safetensors", "GGUF\3...........");
  check_refused("a GGUF file");
  write("model.safetensors", "PK\3\4\1\1\1\1........");
  check_refused("pickle");
  for (const char* file : {"model.safetensors", "config.json"}) {
    write(file, "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n");
    check_refused(std::string(file) + " is a git-lfs pointer");
  }
}

TEST_CASE_FIXTURE(ModelFolder, "an index must match its shards and stay in the folder") {
  std::filesystem::rename(path() / "model.safetensors", path() / "shard");
  const auto index = [&](const nlohmann::json& weight_map) {
    write("model.safetensors.index.json", nlohmann::json{{"weight_map", weight_map}}.dump());
  };
  index({{"a", "shard"}});
  CHECK(open().find("a"));
  index({{"c", "shard"}});
  check_refused("is stale: it puts tensor 'c' in shard");
  index({{"a", "lost"}});
  check_refused("lost is missing");
  index(7);
  check_refused("has no weight_map");
  for (const std::string& outside :
       {"../" + path().filename().string() + "/shard", (path() / "shard").string()}) {
    index({{"a", outside}});
    check_refused("not a file within the model's folder");
  }
}

TEST_CASE_FIXTURE(ModelFolder, "a config may hold a byte order mark and Python's non-numbers") {
  write("config.json",
        "\xEF\xBB\xBF"
        R"({"a": [NaN, -Infinity], "b": "\" NaN \\", "c": Infinity})");
  const nlohmann::json expected{{"a", {"NaN", "-Infinity"}}, {"b", "\" NaN \\"}, {"c", "Infinity"}};
  CHECK(open().config() == expected);
  write("config.json", "[]");
  check_refused("config.json is not a JSON object");
}

TEST_CASE_FIXTURE(ModelFolder, "end tokens are the union of both configs") {
  CHECK(open().end_tokens().empty());
  write("config.json", R"({"eos_token_id": 2})");
  write("generation_config.json", R"({"eos_token_id": [7, 2, -1, 0]})");
  CHECK(open().end_tokens() == std::vector<TokenId>{2, 7, 0});
  for (const char* bad : {R"({"eos_token_id": "</s>"})", R"({"eos_token_id": 4294967298})"}) {
    write("generation_config.json", bad);
    check_fails(Fault::mistake, "generation_config.json", [&] { open().end_tokens(); });
  }
}

TEST_CASE_FIXTURE(ModelFolder, "a path that is no model folder is refused with the reason") {
  CHECK(Repository::open(path() / ".")->name() == path().filename().string());
  check_fails(Fault::mistake, "no folder", [&] { Repository::open(path() / "typo"); });
  check_fails(Fault::mistake, "GGUF", [&] { Repository::open(path() / "model.gguf"); });
  check_fails(Fault::mistake, "name the folder", [&] { Repository::open(path() / "config.json"); });
}

TEST_CASE("a Hub id cannot be a path") {
  const HubId id = HubId::parse("org/name-1.5B@refs/pr/3").value_or(HubId{});
  CHECK(id.name == "org/name-1.5B");
  CHECK(id.revision == "refs/pr/3");
  for (const std::string text :
       {"", "/a", "a/", "./a", "../a", "a/b/c", "a b", "a--b", "a@", "a@../b", "a@/b", "~/a"}) {
    CHECK_MESSAGE(!HubId::parse(text), text);
  }
}

TEST_CASE("a stored checksum stays valid, and covers a tensor's shape") {
  const Tensor values(DType::f32, {1, 2});
  std::ranges::copy(std::array{1.0F, 2.0F}, values.floats().begin());
  // Python's hashlib.blake2b of "version=1", "w", "F32[1, 2]" and the bytes, each after its length.
  CheckedFile file{{{"w", values}},
                   {{"version", "1"}, {"checksum", "808d4bc8c5c27658130e512a0c192b94"}}};
  CHECK(file.is_whole());
  file.tensors["w"] = values.reshape({2, 1});
  CHECK_FALSE(file.is_whole());
}

}  // namespace
}  // namespace floret
