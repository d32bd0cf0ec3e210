#include "runtime/base/json.hpp"

#include <vector>

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

constexpr int max_depth = 64;
constexpr std::size_t max_ordered_keys = 4096;

// Copying or printing a value recurses, so its size is checked before there is one.
void check_shape(std::string_view text, std::string_view source, std::size_t most_keys) {
  std::vector<std::size_t> keys{0};  // Of each container that is open.
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted && c == '\\') ++i;
    if (quoted) continue;
    if (c == '[' || c == '{') keys.push_back(0);
    if ((c == ']' || c == '}') && keys.size() > 1) keys.pop_back();
    if (keys.size() > max_depth + 1) refuse("{} nests more than {} levels deep", source, max_depth);
    if (c == ':' && ++keys.back() > most_keys) {
      refuse("{} has an object of more than {} keys", source, most_keys);
    }
  }
}

template <class Json>
Json parse(std::string_view text, std::string_view source, std::size_t most_keys) {
  check_shape(text, source, most_keys);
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
  return parse<nlohmann::json>(text, source, text.size());
}

nlohmann::ordered_json parse_ordered_json(std::string_view text, std::string_view source) {
  return parse<nlohmann::ordered_json>(text, source, max_ordered_keys);
}

}  // namespace floret
