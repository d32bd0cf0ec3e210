#pragma once

#include <cstdint>
#include <string_view>

namespace floret {

/// Reads a JSON object a byte at a time, and knows whether it can still become one. It is small and
/// owns nothing, so a copy can try out each token of a vocabulary.
class JsonPrefix {
public:
  static constexpr int max_depth = 32;

  /// After false it is of no more use.
  bool accept(char byte);
  bool is_complete() const { return state_ == State::after_value && depth_ == 0; }

private:
  enum class State : std::uint8_t {
    start,
    key_or_end,
    key,
    colon,
    value_or_end,
    value,
    after_value,
    text,
    escape,
    hex,
    character,
    spelt,
    minus,
    zero,
    integer,
    point,
    fraction,
    exponent_mark,
    exponent_sign,
    exponent,
  };

  bool between_tokens(char byte);
  bool begin_value(char byte);
  bool begin_digits(char byte);
  bool in_text(unsigned char byte);
  bool in_hex(char byte);
  bool in_number(char byte);
  bool open(bool is_object);
  bool close(char byte);
  bool go(State next);
  bool is_in_object() const { return (objects_ & 1U) != 0; }

  State state_ = State::start;
  std::uint32_t objects_ = 0;  // A bit for each open container, the innermost lowest.
  int depth_ = 0;
  int spaces_ = 0;
  bool is_key_ = false;
  std::string_view to_spell_;
  State after_spelling_ = State::after_value;
  int bytes_left_ = 0;  // Of a character or a \u escape.
  unsigned char least_byte_ = 0;
  unsigned char greatest_byte_ = 0;
  unsigned code_ = 0;
  bool owes_low_surrogate_ = false;
};

}  // namespace floret
