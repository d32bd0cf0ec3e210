#include "runtime/base/json.hpp"

#include <set>
#include <vector>

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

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

nlohmann::json parse(std::string_view text, std::string_view source,
                     const nlohmann::json::parser_callback_t& inspect, bool with_comments) {
  try {
    return nlohmann::json::parse(text, inspect, /*allow_exceptions=*/true, with_comments);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.kind] cause"
    refuse("{} is not valid JSON: {}", source,
           printable(message.substr(message.find(' ') + 1), 300));
  }
}

}  // namespace

nlohmann::json parse_json(std::string_view text, std::string_view source) {
  if (nests_too_deeply(text)) refuse("{} nests more than {} levels deep", source, max_depth);
  return parse(text, source, nullptr, /*with_comments=*/false);
}

nlohmann::json parse_typed_json(std::string_view bytes, std::string_view source) {
  using Event = nlohmann::json::parse_event_t;
  std::vector<std::set<std::string>> keys;  // Of each object that is open.
  const auto inspect = [&](int depth, Event event, const nlohmann::json& parsed) {
    if (depth > max_depth) refuse("{} nests more than {} levels deep", source, max_depth);
    if (event == Event::object_start) keys.emplace_back();
    if (event == Event::object_end) keys.pop_back();
    if (event == Event::key && !keys.back().insert(parsed.get<std::string>()).second) {
      refuse("{} has the key {} twice", source, printable(parsed.dump(), 80));
    }
    return true;
  };
  return parse(decode_text(bytes), source, inspect, /*with_comments=*/true);
}

}  // namespace floret
