#include "runtime/answer/json_prefix.hpp"

#include <charconv>

namespace floret {
namespace {

bool is_one_of(char byte, std::string_view bytes) {
  return bytes.find(byte) != std::string_view::npos;
}

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

}  // namespace

bool JsonPrefix::go(State next) {
  state_ = next;
  return true;
}

bool JsonPrefix::accept(char byte) {
  if (state_ <= State::after_value) return between_tokens(byte);
  if (state_ >= State::minus) return in_number(byte);
  const auto code = static_cast<unsigned char>(byte);
  switch (state_) {
    case State::escape:
      bytes_left_ = 4;
      return byte == 'u' ? go(State::hex) : is_one_of(byte, "\"\\/bfnrt") && go(State::text);
    case State::hex: return in_hex(byte);
    case State::character:
      if (code < least_byte_ || code > greatest_byte_) return false;
      least_byte_ = 0x80;
      greatest_byte_ = 0xBF;
      return --bytes_left_ > 0 || go(State::text);
    case State::spelt:
      if (byte != to_spell_.front()) return false;
      to_spell_.remove_prefix(1);
      return !to_spell_.empty() || go(after_spelling_);
    default: return in_text(code);
  }
}

bool JsonPrefix::between_tokens(char byte) {
  // Enough to indent: a model that wants to say something else would say white space for ever.
  if (is_one_of(byte, " \t\n\r")) return state_ != State::start && ++spaces_ <= 2 + 4 * depth_;
  spaces_ = 0;
  is_key_ = state_ == State::key_or_end || state_ == State::key;
  switch (state_) {
    case State::start: return byte == '{' && open(true);
    case State::key_or_end: return byte == '"' ? go(State::text) : close(byte);
    case State::key: return byte == '"' && go(State::text);
    case State::colon: return byte == ':' && go(State::value);
    case State::value_or_end: return byte == ']' ? close(byte) : begin_value(byte);
    case State::value: return begin_value(byte);
    default:
      if (depth_ == 0) return false;
      return byte == ',' ? go(is_in_object() ? State::key : State::value) : close(byte);
  }
}

bool JsonPrefix::begin_value(char byte) {
  if (byte == '{' || byte == '[') return open(byte == '{');
  if (byte == '"') return go(State::text);
  for (const std::string_view word : {"true", "false", "null"}) {
    if (byte != word.front()) continue;
    to_spell_ = word.substr(1);
    after_spelling_ = State::after_value;
    return go(State::spelt);
  }
  return byte == '-' ? go(State::minus) : begin_digits(byte);
}

bool JsonPrefix::begin_digits(char byte) {
  return is_digit(byte) && go(byte == '0' ? State::zero : State::integer);
}

bool JsonPrefix::open(bool is_object) {
  objects_ = objects_ << 1U | (is_object ? 1U : 0U);
  return ++depth_ <= max_depth && go(is_object ? State::key_or_end : State::value_or_end);
}

bool JsonPrefix::close(char byte) {
  if (byte != (is_in_object() ? '}' : ']')) return false;
  objects_ >>= 1U;
  --depth_;
  return go(State::after_value);
}

// The bounds on a character's second byte rule out overlong forms, surrogates and what lies beyond
// Unicode.
bool JsonPrefix::in_text(unsigned char byte) {
  if (byte == '"') return go(is_key_ ? State::colon : State::after_value);
  if (byte == '\\') return go(State::escape);
  if (byte < 0x80) return byte >= 0x20;
  bytes_left_ = 1 + (byte >= 0xE0 ? 1 : 0) + (byte >= 0xF0 ? 1 : 0);
  least_byte_ = 0x80;
  greatest_byte_ = 0xBF;
  if (byte == 0xE0) least_byte_ = 0xA0;
  if (byte == 0xF0) least_byte_ = 0x90;
  if (byte == 0xED) greatest_byte_ = 0x9F;
  if (byte == 0xF4) greatest_byte_ = 0x8F;
  return byte >= 0xC2 && byte <= 0xF4 && go(State::character);
}

// Many parsers refuse half a surrogate pair. The first two digits tell which half an escape is.
bool JsonPrefix::in_hex(char byte) {
  unsigned digit = 0;
  if (std::from_chars(&byte, &byte + 1, digit, 16).ec != std::errc{}) return false;
  code_ = (bytes_left_ == 4 ? 0 : code_ << 4U) | digit;
  --bytes_left_;
  if (bytes_left_ == 3) return !owes_low_surrogate_ || code_ == 0xD;
  if (bytes_left_ == 2) return owes_low_surrogate_ == (code_ >= 0xDC && code_ <= 0xDF);
  if (bytes_left_ == 1) return true;
  owes_low_surrogate_ = code_ >= 0xD800 && code_ <= 0xDBFF;
  if (!owes_low_surrogate_) return go(State::text);
  to_spell_ = "\\u";
  after_spelling_ = State::hex;
  bytes_left_ = 4;
  return go(State::spelt);
}

bool JsonPrefix::in_number(char byte) {
  switch (state_) {
    case State::minus: return begin_digits(byte);
    case State::point: return is_digit(byte) && go(State::fraction);
    case State::exponent_mark:
      return is_digit(byte) ? go(State::exponent)
                            : is_one_of(byte, "+-") && go(State::exponent_sign);
    case State::exponent_sign: return is_digit(byte) && go(State::exponent);
    default: break;
  }
  // What it has is a whole number, which this byte may extend.
  if (is_digit(byte)) return state_ != State::zero;
  if (byte == '.' && state_ <= State::integer) return go(State::point);
  if (is_one_of(byte, "eE") && state_ != State::exponent) return go(State::exponent_mark);
  return go(State::after_value) && between_tokens(byte);
}

}  // namespace floret
