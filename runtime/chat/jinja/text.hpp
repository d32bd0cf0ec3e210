#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/tokenizer/fragment.hpp"

namespace floret::jinja {

enum class Origin : char { source, conversation };

/// UTF-8 of bounded size that knows where each of its bytes came from.
class Text {
public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::source) { append(bytes, origin); }

  std::string_view view() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  Origin origin(std::size_t at) const { return static_cast<Origin>(origins_[at]); }
  /// The stretches that came from the conversation, in order.
  std::vector<TextSpan> quoted() const;

  void append(std::string_view bytes, Origin origin = Origin::source);
  void append(const Text& other);
  Text slice(std::size_t from, std::size_t to) const;

private:
  std::string bytes_;
  std::string origins_;  ///< One for each byte.
};

}  // namespace floret::jinja
