#include "runtime/tokenizer/pattern.hpp"

#include <algorithm>
#include <array>
#include <mutex>
#include <optional>

#include <oniguruma.h>

#include "runtime/base/error.hpp"
#include "runtime/tokenizer/growth.hpp"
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

/// The searches through one text. Together they may backtrack only in proportion to its size.
class Searches {
public:
  Searches(OnigRegex pattern, std::string_view text)
      : pattern_(pattern), text_(text), retries_left_(retries_per_byte * (text.size() + 1)) {}

  /// The first match from that offset on.
  std::optional<TextSpan> find(std::size_t from) {
    // Oniguruma tells only whether a search passed its limit, so a long one runs again with more.
    std::size_t retries = free_retries;
    int status = search(from, retries);
    while (status == ONIGERR_RETRY_LIMIT_IN_SEARCH_OVER && (retries *= 4) <= retries_left_) {
      retries_left_ -= retries;
      status = search(from, retries);
    }
    if (status == ONIG_MISMATCH) return std::nullopt;
    if (status < 0) refuse("a pattern of the tokenizer fails on this text: {}", describe(status));
    return TextSpan{static_cast<std::size_t>(region_->beg[0]),
                    static_cast<std::size_t>(region_->end[0])};
  }

private:
  static constexpr std::size_t free_retries = 1000;
  static constexpr std::size_t retries_per_byte = 10'000;

  struct Free {
    void operator()(OnigRegion* region) const { onig_region_free(region, 1); }
    void operator()(OnigMatchParam* limits) const { onig_free_match_param(limits); }
  };

  int search(std::size_t from, std::size_t retries) {
    const OnigUChar* first = bytes_of(text_);
    const OnigUChar* last = first + text_.size();
    onig_set_retry_limit_in_search_of_match_param(limits_.get(), retries);
    return onig_search_with_param(pattern_, first, last, first + from, last, region_.get(),
                                  ONIG_OPTION_NONE, limits_.get());
  }

  OnigRegex pattern_;
  std::string_view text_;
  std::size_t retries_left_;
  std::unique_ptr<OnigRegion, Free> region_{onig_region_new()};
  std::unique_ptr<OnigMatchParam, Free> limits_{onig_new_match_param()};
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
  Searches searches(compiled_.get(), text);
  std::size_t covered = 0;
  for (std::size_t from = 0; from <= text.size();) {
    const auto match = searches.find(from);
    if (!match) break;
    // \K in a look-behind can put a match's start before the search's.
    const std::size_t begin = std::max(match->begin, covered);
    const std::size_t end = std::max(match->end, begin);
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
    check_growth(text.size(), result.size());
  }
  return result;
}

}  // namespace floret
