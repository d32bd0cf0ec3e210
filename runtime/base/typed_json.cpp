#include "runtime/base/typed_json.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <span>
#include <sstream>
#include <utility>

#include "runtime/base/error.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

using nlohmann::json;
using Path = JsonPlace::Path;

constexpr std::size_t longest_key_shown = 80;

/// Follows the parser through a text, as far as a key that stands twice.
class Walk final : json::json_sax_t {
public:
  explicit Walk(const std::string& text, Path sought = {})
      : input_(text), sought_(std::move(sought)) {
    json::sax_parse(input_, static_cast<json::json_sax_t*>(this));
  }

  /// Empty if no key stands twice.
  const Path& repeated_key() const { return path_; }
  /// An offset on the line of what was sought, or of its nearest parent.
  std::size_t found_at() const { return found_at_; }

private:
  struct Container {
    bool is_array = false;
    std::size_t items = 0;
    std::set<std::string> keys;
  };

  bool null() override { return meet_value(); }
  bool boolean(bool) override { return meet_value(); }
  bool number_integer(number_integer_t) override { return meet_value(); }
  bool number_unsigned(number_unsigned_t) override { return meet_value(); }
  bool number_float(number_float_t, const string_t&) override { return meet_value(); }
  bool string(string_t&) override { return meet_value(); }
  bool binary(binary_t&) override { return meet_value(); }
  bool start_object(std::size_t) override { return enter({.is_array = false}); }
  bool start_array(std::size_t) override { return enter({.is_array = true}); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool parse_error(std::size_t, const std::string&, const json::exception&) override {
    return false;
  }

  bool key(string_t& name) override {
    step_to(name);
    return open_.back().keys.insert(name).second;
  }

  bool meet_value() {
    if (!open_.empty() && open_.back().is_array) step_to(open_.back().items++);
    return true;
  }

  bool enter(Container container) {
    meet_value();
    open_.push_back(std::move(container));
    path_.emplace_back();
    return true;
  }

  bool leave() {
    open_.pop_back();
    path_.pop_back();
    return true;
  }

  void step_to(Path::value_type step) {
    path_.back() = std::move(step);
    if (path_.size() > sought_.size()) return;
    // Less one, since the parser finds a number's end by reading past it.
    if (std::ranges::equal(path_, std::span(sought_).first(path_.size()))) {
      found_at_ = static_cast<std::size_t>(input_.tellg()) - 1;
    }
  }

  std::istringstream input_;
  Path sought_;
  Path path_;
  std::vector<Container> open_;
  std::size_t found_at_ = 0;
};

/// Of the comment that `text` starts with: 0 if there is none, and npos if it is never closed.
std::size_t comment_length(std::string_view text) {
  if (text.starts_with('#') || text.starts_with("//")) {
    return std::min(text.find('\n'), text.size());
  }
  if (!text.starts_with("/*")) return 0;
  const std::size_t end = text.find("*/", 2);
  return end == std::string_view::npos ? end : end + 2;
}

std::size_t string_length(std::string_view text) {
  std::size_t at = 1;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return at + 1;
}

}  // namespace

JsonPlace::JsonPlace(std::string_view source, std::string text)
    : source_(source), text_(std::make_shared<const std::string>(std::move(text))) {}

JsonPlace JsonPlace::member(std::string_view key) const {
  JsonPlace inner = *this;
  inner.path_.emplace_back(std::string(key));
  return inner;
}

JsonPlace JsonPlace::item(std::size_t index) const {
  JsonPlace inner = *this;
  inner.path_.emplace_back(index);
  return inner;
}

std::string JsonPlace::line() const {
  const std::string_view text = *text_;
  if (path_.empty() || text.find('\n') == std::string_view::npos) return source_;
  const std::string_view before = text.substr(0, Walk(*text_, path_).found_at());
  return fmt::format("{}: line {}", source_, std::ranges::count(before, '\n') + 1);
}

std::string to_string(const JsonPlace& place) {
  std::string text = place.line();
  for (const auto& step : place.path_) {
    const auto* key = std::get_if<std::string>(&step);
    if (key == nullptr) {
      text += fmt::format("[{}]", std::get<std::size_t>(step));
    } else if (&step == &place.path_.back()) {
      text += fmt::format(": \"{}\"", printable(*key, longest_key_shown));
    } else {
      text += (&step == &place.path_.front() ? ": " : ".") + printable(*key, longest_key_shown);
    }
  }
  return text;
}

TypedJson TypedJson::parse(std::string_view text, std::string_view source) {
  const std::string strict = as_strict_json(text);
  TypedJson typed{parse_json(strict, source), JsonPlace(source, strict)};
  typed.place.path_ = Walk(strict).repeated_key();
  if (!typed.place.path_.empty()) refuse("{} stands twice", typed.place);
  return typed;
}

std::string as_strict_json(std::string_view typed) {
  std::string text(typed);
  char* last_sign = nullptr;  // The start of the last thing that is neither blank nor a comment.
  const auto drop_comma = [&] {
    if (last_sign != nullptr && *last_sign == ',') *last_sign = ' ';
  };
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t comment = comment_length(typed.substr(at));
    if (comment == std::string_view::npos) return text;  // The parser names its start.
    if (comment > 0) {
      std::ranges::replace_if(
          std::span(text).subspan(at, comment), [](char c) { return c != '\n'; }, ' ');
      at += comment;
      continue;
    }
    const char c = text[at];
    if (c == '}' || c == ']') drop_comma();
    if (c != ' ' && c != '\t' && c != '\r' && c != '\n') last_sign = &text[at];
    at += c == '"' ? string_length(typed.substr(at)) : 1;
  }
  drop_comma();
  return text;
}

std::string with_null_for_nan(std::string_view uncommented) {
  constexpr std::array<std::string_view, 3> words{"NaN", "Infinity", "-Infinity"};
  std::string text;
  for (std::string_view rest = uncommented; !rest.empty();) {
    const auto* word = std::ranges::find_if(words, [&](auto w) { return rest.starts_with(w); });
    const std::string_view next =
        word != words.end() ? *word : rest.substr(0, rest[0] == '"' ? string_length(rest) : 1);
    text += word != words.end() ? "null" : next;
    rest.remove_prefix(next.size());
  }
  return text;
}

}  // namespace floret
