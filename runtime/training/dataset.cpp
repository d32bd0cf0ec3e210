#include "runtime/training/dataset.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "runtime/base/contains.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/hasher.hpp"

namespace floret {
namespace {

Example from_text(const Passage& passage, const Tokenizing& tokenizing) {
  // Together, as generation would meet them: a token may span the prompt's end.
  Example example{tokenizing.encode(passage.prompt + passage.completion)};
  std::vector<TokenId>& ids = example.ids;
  const auto shared = std::ranges::mismatch(ids, tokenizing.encode(passage.prompt)).in1;
  example.first_target = std::max(static_cast<int>(shared - ids.begin()), 1);

  const auto& ends = tokenizing.end_tokens;
  if (!ends.empty() && (ids.empty() || !contains(ends, ids.back()))) ids.push_back(ends.front());
  return example;
}

/// It ends with the assistant's last turn, since what follows changes no loss.
Example from_transcript(Transcript transcript) {
  const std::vector<TokenRange>& turns = transcript.assistant_turns;
  if (turns.empty()) return {};
  Example example{std::move(transcript.ids), std::max(turns.front().begin, 1)};
  example.ids.resize(turns.back().end);
  for (std::size_t i = 1; i < turns.size(); ++i) {
    example.gaps.push_back({turns[i - 1].end, turns[i].begin});
  }
  return example;
}

Example tokenize(const Passage& passage, const Tokenizing& tokenizing) {
  Example example = passage.conversation
                        ? from_transcript(tokenizing.transcribe(*passage.conversation))
                        : from_text(passage, tokenizing);
  for (const TokenId id : example.ids) {
    if (id >= tokenizing.vocab_size) {
      refuse("token id {} is outside the model's vocabulary of {}", id, tokenizing.vocab_size);
    }
  }
  return example;
}

void truncate(Example& example, int length) {
  for (auto& gaps = example.gaps; !gaps.empty() && gaps.back().end >= length; gaps.pop_back()) {
    length = std::min(length, gaps.back().begin);
  }
  example.ids.resize(length);
  example.ids.shrink_to_fit();
}

}  // namespace

std::string Dataset::digest() const {
  Hasher hasher;
  for (const Example& example : examples) {
    hasher.add(fmt::format("{}:{}", example.first_target, fmt::join(example.ids, ",")));
    for (const auto& [begin, end] : example.gaps) hasher.add(fmt::format("{}-{}", begin, end));
  }
  return hasher.finish();
}

Dataset make_dataset(std::span<const Passage> passages, const Tokenizing& tokenizing,
                     std::string_view source) {
  Dataset data;
  for (const Passage& passage : passages) {
    try {
      Example example = tokenize(passage, tokenizing);
      if (std::ssize(example.ids) > tokenizing.max_length) {
        truncate(example, tokenizing.max_length);
        ++data.truncated;
      }
      const bool blank =
          !passage.conversation && passage.prompt.empty() && passage.completion.empty();
      if (example.targets() < 1 || blank) {
        ++data.dropped;
      } else {
        data.examples.push_back(std::move(example));
      }
    } catch (const Error& error) {
      refuse("{}: line {}: {}", source, passage.line, error.what());
    }
  }
  if (data.examples.empty()) {
    refuse("no example in {} has a token to predict{}", source,
           data.truncated > 0
               ? fmt::format(" among its first {}; see --max-length", tokenizing.max_length)
               : "");
  }
  return data;
}

std::int64_t count_targets(std::span<const Example> examples) {
  std::int64_t targets = 0;
  for (const Example& example : examples) targets += example.targets();
  return targets;
}

}  // namespace floret
