#include "runtime/tokenizer/normalizer.hpp"

#include <algorithm>
#include <array>

#include <utf8proc.h>

#include "runtime/tokenizer/growth.hpp"
#include "runtime/tokenizer/pattern.hpp"
#include "runtime/tokenizer/utf8.hpp"

namespace floret {
namespace {

using Step = Normalizer::Step;
using Codes = std::vector<utf8proc_int32_t>;

utf8proc_int32_t code_of(std::string_view character) {
  return static_cast<utf8proc_int32_t>(utf8::code_point(character));
}

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc_map would do this too, but orders a run of combining marks in quadratic time.
Codes decomposed(std::string_view text, utf8proc_option_t options) {
  Codes codes;
  utf8::for_each_character(text, [&](std::string_view character) {
    std::array<utf8proc_int32_t, 18> parts{};  // Unicode's limit, which U+FDFA reaches.
    const auto count =
        utf8proc_decompose_char(code_of(character), parts.data(), parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  });
  for (auto marks = codes.begin(); marks != codes.end();) {
    marks = std::find_if(marks, codes.end(), combining_class);
    const auto end = std::find_if_not(marks, codes.end(), combining_class);
    std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end;
  }
  return codes;
}

Step normal_form(int flags) {
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the enum is a set of flags.
  const auto options = static_cast<utf8proc_option_t>(flags | UTF8PROC_STABLE);
  return [options](Fragment& fragment) {
    Codes codes = decomposed(fragment.text, options);
    fragment.text.clear();
    // utf8proc 2.8 drops U+11A7 after a Hangul syllable, so each one starts a run of its own.
    for (auto run = codes.begin(); run != codes.end();) {
      const auto end = std::find(run + 1, codes.end(), 0x11A7);
      const auto size = utf8proc_normalize_utf32(&*run, end - run, options);
      std::for_each_n(run, size, [&](char32_t code) { utf8::append(fragment.text, code); });
      run = end;
    }
  };
}

void lowercase(Fragment& fragment) {
  std::string lower;
  utf8::for_each_character(fragment.text, [&](std::string_view character) {
    utf8::append(lower, utf8proc_tolower(code_of(character)));
    if (character == "İ") lower += "\u0307";  // The one letter that becomes two characters.
  });
  fragment.text = std::move(lower);
}

Step prepend(const Setting& step) {
  return [prefix = step["prepend"].text()](Fragment& fragment) {
    if (!fragment.text.empty()) fragment.text.insert(0, prefix);
  };
}

Step replace(const Setting& step) {
  return [pattern = Pattern::read(step["pattern"]),
          content = step["content"].text()](Fragment& fragment) {
    if (fragment.opens_input && !fragment.text.empty()) {
      // The content stands in the place of the last character that it replaces.
      const Pattern::Stretch first = pattern.partition(fragment.text).front();
      const std::size_t in_place =
          content.empty() ? 0 : utf8::first_character(fragment.text).size();
      fragment.opens_input = !first.matched || first.end <= in_place;
    }
    fragment.text = pattern.replace(fragment.text, content);
  };
}

Step strip(const Setting& step) {
  return [left = step["strip_left"].flag(true),
          right = step["strip_right"].flag(true)](Fragment& fragment) {
    if (right) fragment.text.resize(fragment.text.size() - utf8::trailing_space(fragment.text));
    if (left) fragment = fragment.slice(utf8::leading_space(fragment.text), fragment.text.size());
  };
}

Step read_step(const Setting& step) {
  const std::string type = step.type();
  if (type == "NFC") return normal_form(UTF8PROC_COMPOSE);
  if (type == "NFD") return normal_form(UTF8PROC_DECOMPOSE);
  if (type == "NFKC") return normal_form(UTF8PROC_COMPOSE | UTF8PROC_COMPAT);
  if (type == "NFKD") return normal_form(UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
  if (type == "Lowercase") return lowercase;
  if (type == "Prepend") return prepend(step);
  if (type == "Replace") return replace(step);
  if (type == "Strip") return strip(step);
  step["type"].reject_choice("NFC, NFD, NFKC, NFKD, Lowercase, Prepend, Replace and Strip");
}

}  // namespace

Normalizer::Normalizer(const Setting& setting) {
  for (const Setting& step : setting.steps("normalizers")) steps_.push_back(read_step(step));
}

Fragment Normalizer::normalize(Fragment fragment) const {
  const std::size_t given = fragment.text.size();
  for (const Step& step : steps_) {
    step(fragment);
    check_growth(given, fragment.text.size());
  }
  return fragment;
}

}  // namespace floret
