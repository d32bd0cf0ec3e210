#include "runtime/tokenizer/pre_tokenizer.hpp"

#include <utility>

#include <fmt/core.h>

#include "runtime/tokenizer/growth.hpp"
#include "runtime/tokenizer/pattern.hpp"
#include "runtime/tokenizer/spelling.hpp"

namespace floret {
namespace {

using Step = PreTokenizer::Step;
using Words = PreTokenizer::Words;

constexpr std::string_view gpt2_words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view punctuation_mark = R"([\p{P}$+<=>^`|~])";

/// What becomes of a delimiter.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior read_behavior(const Setting& setting) {
  const std::string name = setting ? setting.text() : "Isolated";
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  setting.reject_choice("Removed, Isolated, MergedWithPrevious, MergedWithNext and Contiguous");
}

struct Split {
  Pattern pattern;
  Behavior behavior;
  bool invert = false;  ///< The delimiters are the gaps between matches.

  void operator()(const Fragment& word, Words& words) const {
    const std::vector<Pattern::Stretch> stretches = pattern.partition(word.text);
    std::size_t begin = 0;
    for (std::size_t i = 0; i < stretches.size(); ++i) {
      const Pattern::Stretch& stretch = stretches[i];
      if (i + 1 < stretches.size() && joins(stretch, stretches[i + 1])) continue;
      const bool removed = behavior == Behavior::removed && is_delimiter(stretch);
      if (!removed && begin < stretch.end) words.push_back(word.slice(begin, stretch.end));
      begin = stretch.end;
    }
  }

  bool is_delimiter(const Pattern::Stretch& stretch) const { return stretch.matched != invert; }

  bool joins(const Pattern::Stretch& left, const Pattern::Stretch& right) const {
    switch (behavior) {
      case Behavior::merged_with_previous: return !is_delimiter(left) && is_delimiter(right);
      case Behavior::merged_with_next: return is_delimiter(left) && !is_delimiter(right);
      case Behavior::contiguous: return left.matched == right.matched;
      default: return false;
    }
  }
};

/// A step that turns each word into one word.
template <class Edit>
Step rewrite(Edit edit) {
  return [edit = std::move(edit)](Fragment word, Words& words) {
    edit(word);
    words.push_back(std::move(word));
  };
}

std::vector<Step> byte_level(const Setting& step) {
  std::vector<Step> steps;
  if (step["add_prefix_space"].flag(true)) {
    steps.push_back(rewrite([](Fragment& word) {
      if (!word.text.starts_with(' ')) word.text = ' ' + word.text;
    }));
  }
  if (step["use_regex"].flag(true)) {
    steps.emplace_back(Split{Pattern::regex(gpt2_words), Behavior::isolated});
  }
  steps.push_back(rewrite([](Fragment& word) { word.text = to_byte_alphabet(word.text); }));
  return steps;
}

std::vector<Step> metaspace(const Setting& step) {
  const Metaspace options(step);
  std::vector<Step> steps{rewrite([options, space = Pattern::literal(" ")](Fragment& word) {
    word.text = space.replace(word.text, options.marker);
    const bool prepend = options.prepend == Metaspace::Prepend::always ||
                         (options.prepend == Metaspace::Prepend::first && word.opens_input);
    if (prepend && !word.text.starts_with(options.marker)) word.text.insert(0, options.marker);
  })};
  if (step["split"].flag(true)) {
    steps.emplace_back(Split{Pattern::literal(options.marker), Behavior::merged_with_next});
  }
  return steps;
}

Split read_split(const Setting& step) {
  const std::string type = step.type();
  if (type == "Split") {
    return {Pattern::read(step["pattern"]), read_behavior(step["behavior"]),
            step["invert"].flag(false)};
  }
  if (type == "Digits") {
    const bool singly = step["individual_digits"].flag(false);
    return {Pattern::regex(R"(\p{N})"), singly ? Behavior::isolated : Behavior::contiguous};
  }
  if (type == "Punctuation") {
    return {Pattern::regex(punctuation_mark), read_behavior(step["behavior"])};
  }
  if (type == "Whitespace") {
    const std::string runs = fmt::format(R"([{0}]+|[^{0}\s]+)", word_characters);
    return {Pattern::regex(runs), Behavior::removed, true};
  }
  if (type == "WhitespaceSplit") return {Pattern::regex(R"(\s)"), Behavior::removed};
  step["type"].reject_choice(
      "ByteLevel, Metaspace, Split, Digits, Punctuation, Whitespace and WhitespaceSplit");
}

std::vector<Step> read_steps(const Setting& step) {
  if (step.type() == "ByteLevel") return byte_level(step);
  if (step.type() == "Metaspace") return metaspace(step);
  return {read_split(step)};
}

}  // namespace

PreTokenizer::PreTokenizer(const Setting& setting) {
  for (const Setting& step : setting.steps("pretokenizers")) {
    for (Step& part : read_steps(step)) steps_.push_back(std::move(part));
  }
}

Words PreTokenizer::split(Fragment fragment) const {
  const std::size_t given = fragment.text.size();
  Words words{std::move(fragment)};
  for (const Step& step : steps_) {
    for (Fragment& word : std::exchange(words, {})) step(std::move(word), words);
    std::size_t bytes = 0;
    for (const Fragment& word : words) bytes += word.text.size();
    check_growth(given, bytes);
  }
  return words;
}

}  // namespace floret
