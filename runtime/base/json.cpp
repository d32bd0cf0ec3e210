#include "runtime/base/json.hpp"

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"

namespace floret {
namespace {

constexpr int max_depth = 64;

// Copying or printing a value recurses, so depth is checked before there is one.
bool nests_too_deeply(std::string_view text) {
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size() && depth <= max_depth; ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted && c == '\\') ++i;
    if (!quoted && (c == '[' || c == '{')) ++depth;
    if (!quoted && (c == ']' || c == '}')) --depth;
  }
  return depth > max_depth;
}

}  // namespace

nlohmann::json parse_json(std::string_view text, std::string_view source) {
  if (nests_too_deeply(text)) refuse("{} nests more than {} levels deep", source, max_depth);
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.kind] cause"
    refuse("{} is not valid JSON: {}", source, message.substr(message.find(' ') + 1, 300));
  }
}

}  // namespace floret
