#include "runtime/chat/transcript.hpp"

#include <algorithm>
#include <ranges>

#include "runtime/base/error.hpp"
#include "runtime/chat/jinja/strings.hpp"

namespace floret {
namespace {

using jinja::Origin;
using jinja::Rendering;
using jinja::Text;
using jinja::Value;

template <class Range>
std::size_t shared_size(const Range& one, const Range& other) {
  return std::ranges::mismatch(one, other).in1 - one.begin();
}

bool is_assistants(const Value& message) {
  const Value* role = message.find(Value::string("role"));
  return role != nullptr && *role == Value::string("assistant");
}

class Transcriber {
public:
  Transcriber(const Value& messages, const Renderer& render, const Tokenizer& tokenizer)
      : messages_(messages.items()),
        render_(render),
        tokenizer_(tokenizer),
        whole_(render(messages, false)),
        transcript_{encode(whole_.text)} {}

  Transcript run(int limit) {
    const auto has_room = [&] { return turns().empty() || turns().back().end <= limit; };
    for (const TextSpan& span : whole_.generated) {
      if (has_room()) add({token_at(span.begin), token_after(span.end)});
    }
    for (std::size_t i = 0; whole_.generated.empty() && i < messages_.size() && has_room(); ++i) {
      if (!is_assistants(messages_[i])) continue;
      const TextSpan turn = written_for(i);
      add({token_at(after_header(turn, header_of(i))), end_of(turn)});
    }
    return std::move(transcript_);
  }

private:
  std::vector<TokenRange>& turns() { return transcript_.assistant_turns; }

  void add(TokenRange turn) {
    if (!turns().empty()) turn.begin = std::max(turn.begin, turns().back().end);
    if (turn.begin < turn.end) turns().push_back(turn);
  }

  std::vector<TokenId> encode(const Text& text) const {
    return tokenizer_.encode_rendered(text.view(), text.quoted());
  }

  // A token that spans the edge of a turn belongs to it.

  int token_at(std::size_t offset) const {
    return static_cast<int>(shared_size(transcript_.ids, encode(whole_.text.slice(0, offset))));
  }

  int token_after(std::size_t offset) const {
    const std::vector<TokenId> before = encode(whole_.text.slice(0, offset));
    const std::size_t shared = shared_size(transcript_.ids, before);
    return static_cast<int>(std::min({shared + 1, before.size(), transcript_.ids.size()}));
  }

  bool is_special(int index) const {
    return index >= 0 && index < std::ssize(transcript_.ids) &&
           tokenizer_.bytes_of(transcript_.ids[index]).empty();
  }

  TextSpan written_for(std::size_t index) const {
    // The last, in case an earlier loop made a summary.
    const auto passes = std::views::reverse(whole_.passes);
    const auto pass = std::ranges::find_if(
        passes, [&](auto& each) { return each.item.identity() == messages_[index].identity(); });
    if (pass == passes.end()) {
      refuse(
          "no loop over the messages in the chat template writes message {}; mark the assistant's "
          "turns there with {{% generation %}}",
          index + 1);
    }
    return pass->span;
  }

  /// The generation prompt that would ask for this message.
  std::string header_of(std::size_t index) const {
    // Few templates can render no messages at all.
    const auto end = index > 0 ? messages_.begin() + static_cast<int>(index) : messages_.end();
    const Value earlier = Value::sequence({messages_.begin(), end});
    const Text with = render_(earlier, true).text;
    const Rendering without = render_(earlier, false);
    const std::size_t shared = shared_size(with.view(), without.text.view());
    if (shared == without.text.size() && shared < with.size())
      return std::string(with.view().substr(shared));
    // Some templates always add it, and others put an end token in its place.
    const std::size_t written =
        without.passes.empty() ? with.size() : without.passes.back().span.end;
    return std::string(with.view().substr(std::min(written, shared)));
  }

  std::size_t after_header(TextSpan turn, std::string_view header) const {
    std::size_t end = turn.begin;
    while (end < turn.end && whole_.text.origin(end) == Origin::source) ++end;
    const std::string_view opening = whole_.text.view().substr(turn.begin, end - turn.begin);
    // A separator may come before either, and the prompt may go on, as by opening a thought.
    const std::string_view start = jinja::stripped(header, jinja::Ends::left);
    if (start.empty()) return turn.begin;
    std::size_t at = opening.find(start);
    if (at == std::string_view::npos)
      at = opening.size() - jinja::stripped(opening, jinja::Ends::left).size();
    return turn.begin + at + shared_size(opening.substr(at), start);
  }

  /// After the special token that ends the turn, which may be the next turn's first.
  int end_of(TextSpan turn) const {
    const std::string_view text = whole_.text.view().substr(turn.begin, turn.end - turn.begin);
    const int trimmed = token_after(turn.begin + jinja::stripped(text, jinja::Ends::right).size());
    if (is_special(trimmed - 1)) return trimmed;
    const int end = token_after(turn.end);
    return is_special(end) ? end + 1 : end;
  }

  const jinja::Items& messages_;
  const Renderer& render_;
  const Tokenizer& tokenizer_;
  Rendering whole_;
  Transcript transcript_;
};

}  // namespace

Transcript make_transcript(const Value& messages, const Renderer& render,
                           const Tokenizer& tokenizer, int limit) {
  return Transcriber(messages, render, tokenizer).run(limit);
}

}  // namespace floret
