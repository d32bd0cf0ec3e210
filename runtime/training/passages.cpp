#include "runtime/training/passages.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/text_file.hpp"
#include "runtime/base/typed_json.hpp"
#include "runtime/training/chat_line.hpp"

namespace floret {
namespace {

using nlohmann::json;

constexpr std::size_t most_lines_named = 5;

json parse_line(std::string_view text, const std::string& place) try {
  return TypedJson::parse(text, place).value;
} catch (const Error& error) {
  // The parser saw this line alone, and would call it the first.
  constexpr std::string_view its_count = "line 1, ";
  std::string message = error.what();
  const std::size_t at = message.find(its_count, place.size());
  if (at != std::string::npos) message.erase(at, its_count.size());
  refuse("{}", message);
}

Passage parse_passage(std::string_view typed, std::size_t line) {
  const std::string text = with_null_for_nan(as_strict_json(typed));
  const std::string place = fmt::format("line {}", line);
  const json row = parse_line(text, place);
  if (!row.is_object()) refuse("{} is not a JSON object", place);
  // Exporters of tables write null for a column that a row lacks.
  const auto has = [&](const char* key) { return row.contains(key) && !row[key].is_null(); };
  const auto field = [&](const char* key) {
    if (!row[key].is_string()) {
      refuse("{}: \"{}\" must be a string, not {}", place, key, printable(row[key].dump(), 60));
    }
    return row[key].get<std::string>();
  };
  try {
    if (has("messages"))
      return {line, "", "", std::make_shared<Conversation>(read_chat_line(text))};
  } catch (const Error& error) {
    refuse("{}: {}", place, error.what());
  }
  if (has("prompt") && has("completion")) return {line, field("prompt"), field("completion")};
  if (has("text")) return {line, "", field("text")};

  std::string keys;
  for (const auto& [key, value] : row.items()) {
    if (!value.is_null()) keys += fmt::format("{}\"{}\"", keys.empty() ? "" : ", ", key);
  }
  refuse(R"({} needs "text", "messages", or both "prompt" and "completion", but has {})", place,
         keys.empty() ? "nothing" : printable(keys, 100));
}

}  // namespace

std::vector<Passage> parse_passages(std::string_view bytes, std::string_view source) {
  const std::string text = decode_text(bytes, source);
  if (trim(text).starts_with('[')) {
    refuse("{} starts a JSON array; write one object on each line, as `jq -c '.[]'` does", source);
  }
  std::vector<Passage> passages;
  std::string complaints;
  std::size_t bad_lines = 0;
  for (const Line& line : filled_lines(text)) {
    try {
      passages.push_back(parse_passage(line.text, line.number));
    } catch (const Error& error) {
      if (++bad_lines <= most_lines_named) complaints += fmt::format("\n  {}", error.what());
    }
  }
  if (bad_lines == 1) refuse("{}: {}", source, trim(complaints));
  if (bad_lines > 1) {
    refuse("{} has {} bad lines{}:{}", source, bad_lines,
           bad_lines > most_lines_named ? ", starting with these" : "", complaints);
  }
  if (passages.empty()) refuse("{} has no examples", source);
  return passages;
}

}  // namespace floret
