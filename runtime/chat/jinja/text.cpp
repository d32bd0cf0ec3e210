#include "runtime/chat/jinja/text.hpp"

#include "runtime/base/error.hpp"
#include "runtime/chat/jinja/budget.hpp"
#include "runtime/chat/jinja/limits.hpp"

namespace floret::jinja {
namespace {

void check_size(std::size_t size) {
  if (size > max_string_bytes) refuse("a text grows beyond {} bytes", max_string_bytes);
}

}  // namespace

std::vector<TextSpan> Text::quoted() const {
  spend(size());
  std::vector<TextSpan> spans;
  for (std::size_t at = 0; at < size(); ++at) {
    if (origin(at) == Origin::source) continue;
    if (spans.empty() || spans.back().end != at) spans.push_back({at, at});
    ++spans.back().end;
  }
  return spans;
}

void Text::append(std::string_view bytes, Origin origin) {
  check_size(size() + bytes.size());
  spend(bytes.size());
  bytes_ += bytes;
  origins_.append(bytes.size(), static_cast<char>(origin));
}

void Text::append(const Text& other) {
  check_size(size() + other.size());
  spend(other.size());
  bytes_ += other.bytes_;
  origins_ += other.origins_;
}

Text Text::slice(std::size_t from, std::size_t to) const {
  spend(to - from);
  Text part;
  part.bytes_ = bytes_.substr(from, to - from);
  part.origins_ = origins_.substr(from, to - from);
  return part;
}

}  // namespace floret::jinja
