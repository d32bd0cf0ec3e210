#pragma once

#include <map>

#include "runtime/checkpoint/repository.hpp"
#include "runtime/tokenizer/tokenizer.hpp"
#include "tests/fuzz/target.hpp"

namespace floret::fuzz {

/// A model's small files, in memory.
class MemoryRepository : public Repository {
public:
  using Files = std::map<std::string, std::string>;
  using Parts = std::span<const FileRange>;

  explicit MemoryRepository(Files files) : files_(std::move(files)) {}

  std::string name() const override { return "model"; }
  std::string describe(const std::string& file) const override { return file; }

  std::optional<std::uint64_t> size(const std::string& file) override {
    return files_.contains(file) ? std::optional(files_.at(file).size()) : std::nullopt;
  }

  std::string read_part(const FileRange& part) override {
    const std::string& bytes = files_.at(part.file);
    expect(part.range.begin <= part.range.end && part.range.end <= bytes.size(),
           "nothing is read outside a file");
    return bytes.substr(part.range.begin, part.range.size());
  }

  std::string revision() const override { unused(); }
  std::optional<std::uint64_t> max_disk() const override { unused(); }
  std::vector<std::string> list() override { unused(); }
  DiskHold fetch(Parts) override { unused(); }
  DiskHold hold(Parts) override { unused(); }
  CacheShare share_of_cache(Parts) override { unused(); }
  std::filesystem::path local_path(const std::string&) override { unused(); }
  std::vector<std::string> peek(Parts) override { unused(); }
  std::string remember(const std::string&, const std::function<std::string()>&) override {
    unused();
  }

private:
  [[noreturn]] static void unused() { throw std::logic_error("a parser needs only small files"); }

  Files files_;
};

/// A token for each byte, and then <|start|>, <|end|> and <|secret|>, which are special.
inline const Tokenizer& byte_tokenizer() {
  static const Tokenizer bytes = [] {
    std::string vocabulary;
    for (int byte = 0; byte < 256; ++byte) {
      vocabulary += fmt::format(R"({}"<0x{:02X}>": {})", byte == 0 ? "" : ",", byte, byte);
    }
    return Tokenizer(R"({"decoder": {"type": "ByteFallback"}, "added_tokens": [
      {"content": "<|start|>", "special": true}, {"content": "<|end|>", "special": true},
      {"content": "<|secret|>", "special": true}],
      "model": {"byte_fallback": true, "merges": [], "vocab": {)" +
                         vocabulary + "}}}",
                     "tokenizer.json");
  }();
  return bytes;
}

}  // namespace floret::fuzz
