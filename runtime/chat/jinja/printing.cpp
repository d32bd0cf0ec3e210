#include "runtime/chat/jinja/printing.hpp"

#include <algorithm>
#include <cmath>

#include <utf8proc.h>

#include "runtime/base/error.hpp"
#include "runtime/chat/jinja/budget.hpp"
#include "runtime/tokenizer/utf8.hpp"

// NOLINTBEGIN(misc-no-recursion): values nest no deeper than max_nesting.
namespace floret::jinja {
namespace {

using Type = Value::Type;

std::string real_text(double value) {
  // fmt gives the shortest digits, and turns to an exponent where Python does.
  std::string text = std::isnan(value) ? "nan" : fmt::format("{}", value);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

/// Between quotes. `escape` gives the replacement for a character, or an empty one.
template <class Escape>
void write_quoted(const Text& text, char quote, Escape escape, Text& out) {
  static constexpr std::string_view plain = "\\\n\r\t";
  static constexpr std::string_view letters = "\\nrt";
  out.append({&quote, 1});
  std::size_t at = 0;
  utf8::for_each_character(text.view(), [&](std::string_view character) {
    const std::size_t known = plain.find(character[0]);
    std::string escaped = escape(static_cast<std::uint32_t>(utf8::code_point(character)));
    if (known != std::string_view::npos) escaped = {'\\', letters[known]};
    if (character[0] == quote) escaped = {'\\', quote};
    out.append(escaped.empty() ? character : escaped, text.origin(at));
    at += character.size();
  });
  out.append({&quote, 1});
}

std::string python_escape(std::uint32_t code) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  // The separators and the "others" come last, but for the unassigned.
  const bool visible = category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS;
  if (visible || code == ' ') return {};
  if (code < 0x100) return fmt::format("\\x{:02x}", code);
  return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(std::uint32_t code, bool ensure_ascii) {
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (code >= ' ' && (code < 0x7F || !ensure_ascii)) return {};
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  code -= 0x10000;
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + (code >> 10U), 0xDC00 + (code & 0x3FFU));
}

void write_repr(const Value& value, Text& out);

void write_sequence(const Value& value, Text& out) {
  if (value.kind() == Sequence::generator) value.reject("something to print");
  const bool tuple = value.kind() == Sequence::tuple;
  out.append(tuple ? "(" : "[");
  std::string_view separator;
  for (const Value& item : value.items()) {
    out.append(std::exchange(separator, ", "));
    write_repr(item, out);
  }
  if (tuple && value.items().size() == 1) out.append(",");
  out.append(tuple ? ")" : "]");
}

void write_mapping(const Value& value, Text& out) {
  out.append("{");
  std::string_view separator;
  for (const auto& [key, item] : value.entries()) {
    out.append(std::exchange(separator, ", "));
    write_repr(key, out);
    out.append(": ");
    write_repr(item, out);
  }
  out.append("}");
}

void write_repr(const Value& value, Text& out) {
  switch (value.type()) {
    case Type::undefined: out.append("Undefined"); break;
    case Type::none: out.append("None"); break;
    case Type::boolean: out.append(value.is_true() ? "True" : "False"); break;
    case Type::integer: out.append(std::to_string(value.as_integer())); break;
    case Type::real: out.append(real_text(value.as_real())); break;
    case Type::sequence: write_sequence(value, out); break;
    case Type::mapping: write_mapping(value, out); break;
    case Type::string: {
      const auto has = [&](char c) { return value.view().find(c) != std::string_view::npos; };
      write_quoted(value.text(), has('\'') && !has('"') ? '"' : '\'', python_escape, out);
      break;
    }
    default: value.reject("something to print");
  }
}

class JsonWriter {
public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void write(const Value& value) {
    if (value.is(Type::string)) {
      write_string(value.text());
    } else if (value.is(Type::sequence) && value.kind() != Sequence::generator) {
      write_all("[", value.items(), "]");
    } else if (value.is(Type::mapping)) {
      Entries entries = value.entries();
      if (style_.sort_keys) {
        std::ranges::stable_sort(entries, std::less{}, &Entries::value_type::first);
      }
      write_all("{", entries, "}");
    } else {
      out_.append(scalar(value));
    }
  }

private:
  static std::string scalar(const Value& value) {
    if (value.is(Type::none)) return "null";
    if (value.is(Type::boolean)) return value.is_true() ? "true" : "false";
    if (value.is(Type::integer)) return std::to_string(value.as_integer());
    if (!value.is(Type::real)) value.reject("something that JSON can hold");
    if (std::isinf(value.as_real())) return value.as_real() < 0 ? "-Infinity" : "Infinity";
    return std::isnan(value.as_real()) ? "NaN" : real_text(value.as_real());
  }

  void write_string(const Text& text) {
    const auto escape = [&](std::uint32_t code) { return json_escape(code, style_.ensure_ascii); };
    write_quoted(text, '"', escape, out_);
  }

  void write(const Entries::value_type& entry) {
    const auto& [key, value] = entry;
    write_string(key.is(Type::string) ? key.text() : Text(scalar(key)));
    out_.append(style_.after_key);
    write(value);
  }

  template <class Parts>
  void write_all(std::string_view open, const Parts& parts, std::string_view close) {
    out_.append(open);
    ++level_;
    for (const auto& part : parts) {
      if (&part != parts.data()) out_.append(style_.after_item);
      break_line();
      write(part);
    }
    --level_;
    if (!parts.empty()) break_line();
    out_.append(close);
  }

  void break_line() {
    if (!style_.indent) return;
    out_.append("\n");
    for (int i = 0; i < level_; ++i) out_.append(*style_.indent);
  }

  const JsonStyle& style_;
  Text& out_;
  int level_ = 0;
};

}  // namespace

Text to_text(const Value& value) {
  if (value.is(Type::string)) {
    spend(value.text().size());
    return value.text();
  }
  return value.is(Type::undefined) ? Text() : to_repr(value);
}

Text to_repr(const Value& value) {
  Text out;
  write_repr(value, out);
  return out;
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text out;
  JsonWriter(style, out).write(value);
  return out;
}

}  // namespace floret::jinja
// NOLINTEND(misc-no-recursion)
