#include "runtime/base/json.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

constexpr int max_depth = 64;
constexpr std::size_t max_ordered_keys = 4096;

struct Bounds {
  std::size_t keys = SIZE_MAX;
  /// An ordered object copies all that it holds whenever its room for keys doubles.
  std::size_t bytes_copied = SIZE_MAX;
};

// Copying or printing a value recurses, so its size is checked before there is one.
void check_shape(std::string_view text, std::string_view source, Bounds most) {
  struct Container {
    std::size_t start = 0;
    std::size_t keys = 0;
  };
  std::vector<Container> open(1);
  std::size_t copied = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted && c == '\\') ++i;
    if (quoted) continue;
    if (c == '[' || c == '{') open.push_back({i});
    if ((c == ']' || c == '}') && open.size() > 1) open.pop_back();
    if (open.size() > max_depth + 1) refuse("{} nests more than {} levels deep", source, max_depth);
    if (c != ':') continue;
    auto& [start, keys] = open.back();
    if (std::has_single_bit(keys)) copied += i - start;
    if (++keys > most.keys) refuse("{} has an object of more than {} keys", source, most.keys);
    if (copied > most.bytes_copied)
      refuse("{} nests too much inside objects with many keys", source);
  }
}

template <class Json>
Json parse(std::string_view text, std::string_view source, Bounds most) {
  check_shape(text, source, most);
  try {
    return Json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.kind] cause"
    refuse("{} is not valid JSON: {}", source,
           printable(message.substr(message.find(' ') + 1), 300));
  }
}

}  // namespace

nlohmann::json parse_json(std::string_view text, std::string_view source) {
  return parse<nlohmann::json>(text, source, {});
}

nlohmann::ordered_json parse_ordered_json(std::string_view text, std::string_view source) {
  const std::size_t most_copied = 16 * std::max<std::size_t>(text.size(), 1U << 20U);
  return parse<nlohmann::ordered_json>(text, source, {max_ordered_keys, most_copied});
}

}  // namespace floret
