#include "runtime/tokenizer/pattern.hpp"

#include <algorithm>
#include <array>
#include <mutex>

#include <oniguruma.h>

#include "runtime/base/error.hpp"
#include "runtime/tokenizer/fragment.hpp"
#include "runtime/tokenizer/utf8.hpp"

namespace floret {
namespace {

const OnigUChar* bytes_of(std::string_view text) {
  return reinterpret_cast<const OnigUChar*>(text.data());
}

std::string describe(int status, OnigErrorInfo* details = nullptr) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
  const int size = onig_error_code_to_str(message.data(), status, details);
  return utf8::repaired(std::string(message.begin(), message.begin() + size));
}

struct FreeRegion {
  void operator()(OnigRegion* region) const { onig_region_free(region, 1); }
};

}  // namespace

Pattern::Pattern(std::string_view text, Syntax syntax) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    OnigEncoding encoding = ONIG_ENCODING_UTF8;
    onig_initialize(&encoding, 1);
  });
  OnigRegex compiled = nullptr;
  OnigErrorInfo details{};
  const OnigUChar* start = bytes_of(text);
  const int status =
      onig_new(&compiled, start, start + text.size(), ONIG_OPTION_NONE, ONIG_ENCODING_UTF8,
               syntax == Syntax::regex ? ONIG_SYNTAX_ONIGURUMA : ONIG_SYNTAX_ASIS, &details);
  if (status != ONIG_NORMAL) refuse("{}", describe(status, &details));
  compiled_.reset(compiled, onig_free);
}

Pattern Pattern::regex(std::string_view expression) { return {expression, Syntax::regex}; }

Pattern Pattern::literal(std::string_view text) { return {text, Syntax::literal}; }

Pattern Pattern::read(const Setting& setting) {
  if (setting["String"]) return literal(setting["String"].text());
  const std::string expression = setting["Regex"].text();
  try {
    return regex(expression);
  } catch (const Error& error) {
    setting.reject(fmt::format("is not a regular expression: {}", error.what()));
  }
}

std::vector<Pattern::Stretch> Pattern::partition(std::string_view text) const {
  std::vector<Stretch> stretches;
  if (text.empty()) return stretches;
  const std::unique_ptr<OnigRegion, FreeRegion> region(onig_region_new());
  const OnigUChar* first = bytes_of(text);
  const OnigUChar* last = first + text.size();
  std::size_t covered = 0;
  for (std::size_t from = 0; from <= text.size();) {
    const int status = onig_search(compiled_.get(), first, last, first + from, last, region.get(),
                                   ONIG_OPTION_NONE);
    if (status == ONIG_MISMATCH) break;
    if (status < 0) refuse("a pattern of the tokenizer fails on this text: {}", describe(status));
    // \K in a look-behind can put a match's start before the search's.
    const auto begin = std::max<std::size_t>(region->beg[0], covered);
    const auto end = std::max<std::size_t>(region->end[0], begin);
    if (end == covered && !stretches.empty()) {  // An empty match may not touch the one before.
      from += std::max<std::size_t>(1, utf8::first_character(text.substr(from)).size());
      continue;
    }
    if (covered < begin) stretches.push_back({covered, begin, false});
    stretches.push_back({begin, end, true});
    from = covered = end;
  }
  if (covered < text.size()) stretches.push_back({covered, text.size(), false});
  return stretches;
}

std::string Pattern::replace(std::string_view text, std::string_view content) const {
  std::string result;
  for (const auto& [begin, end, matched] : partition(text)) {
    result += matched ? content : text.substr(begin, end - begin);
    if (result.size() > max_text_bytes) {
      refuse("the tokenizer's replacements grow this text past {} bytes", max_text_bytes);
    }
  }
  return result;
}

}  // namespace floret
