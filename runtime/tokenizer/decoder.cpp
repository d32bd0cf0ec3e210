#include "runtime/tokenizer/decoder.hpp"

#include <utility>

#include "runtime/tokenizer/growth.hpp"
#include "runtime/tokenizer/pattern.hpp"
#include "runtime/tokenizer/spelling.hpp"
#include "runtime/tokenizer/utf8.hpp"

// Fuse and ByteLevel join the whole text into one token. The steps after them are "fused":
// what they are fed, call after call, are the parts of that token.

namespace floret {
namespace {

using Input = Decoder::Input;
using Step = Decoder::Step;
using Tokens = Decoder::Tokens;

std::string joined(const Tokens& tokens) {
  std::string text;
  for (const std::string& token : tokens) text += token;
  return text;
}

std::size_t bytes_in(const Tokens& tokens) {
  std::size_t bytes = 0;
  for (const std::string& token : tokens) bytes += token.size();
  return bytes;
}

/// Takes the bytes that more input cannot change.
std::string take_settled(std::string& bytes, Input input) {
  const std::size_t size = input == Input::ends ? bytes.size() : utf8::settled_size(bytes);
  std::string settled = bytes.substr(0, size);
  bytes.erase(0, size);
  return settled;
}

void fuse(Tokens& tokens, Input) { tokens = {joined(tokens)}; }

struct SeparateWithSpaces {
  bool started = false;

  void operator()(Tokens& tokens, Input) {
    for (std::string& token : tokens) {
      if (std::exchange(started, true)) token.insert(0, 1, ' ');
    }
  }
};

struct WaitForTheEnd {
  std::string held;

  void operator()(Tokens& tokens, Input input) {
    held += joined(std::exchange(tokens, {}));
    if (input == Input::ends) tokens.push_back(std::exchange(held, {}));
  }
};

struct ByteLevel {
  std::string bytes;

  void operator()(Tokens& tokens, Input input) {
    for (const std::string& token : tokens) bytes += from_byte_alphabet(token).value_or(token);
    tokens = {utf8::repaired(take_settled(bytes, input))};
  }
};

struct ByteFallback {
  std::string run;

  void operator()(Tokens& tokens, Input input) {
    for (std::string& token : std::exchange(tokens, {})) {
      if (const auto byte = from_byte_token(token)) {
        run += *byte;
      } else {
        emit(std::exchange(run, {}), tokens);
        tokens.push_back(std::move(token));
      }
    }
    emit(take_settled(run, input), tokens);
  }

  static void emit(std::string bytes, Tokens& tokens) {
    if (utf8::valid_size(bytes) < bytes.size()) {
      tokens.insert(tokens.end(), bytes.size(), std::string(utf8::replacement_character));
    } else if (!bytes.empty()) {
      tokens.push_back(std::move(bytes));
    }
  }
};

struct Replace {
  Pattern pattern;
  std::string content;

  void operator()(Tokens& tokens, Input) const {
    for (std::string& token : tokens) token = pattern.replace(token, content);
  }
};

struct RestoreSpaces {
  Pattern marker;
  bool fused;
  bool drop_markers;  ///< In the first token, since encoding put one there.

  void operator()(Tokens& tokens, Input) {
    for (std::string& token : tokens) {
      token = marker.replace(token, drop_markers ? "" : " ");
      drop_markers = drop_markers && fused;
    }
  }
};

/// Removes up to `leading` and `trailing` copies of a character from a token's ends.
struct Strip {
  std::string character;
  int leading;
  int trailing;
  bool fused;
  std::string held;

  void operator()(Tokens& tokens, Input) {
    for (std::string& token : tokens) token = fused ? strip(token) : Strip(*this).strip(token);
  }

  std::string strip(std::string_view part) {
    for (; leading > 0 && part.starts_with(character); --leading) {
      part.remove_prefix(character.size());
    }
    if (!part.empty()) leading = 0;
    held += part;
    std::string_view kept = held;
    for (int i = 0; i < trailing && kept.ends_with(character); ++i) {
      kept.remove_suffix(character.size());
    }
    std::string text(kept);
    held.erase(0, text.size());
    return text;
  }
};

Step read_step(const Setting& step, bool fused) {
  const std::string type = step.type();
  if (type == "ByteLevel") return ByteLevel{};
  if (type == "ByteFallback") return ByteFallback{};
  if (type == "Fuse") return fuse;
  if (type == "Replace") return Replace{Pattern::read(step["pattern"]), step["content"].text()};
  if (type == "Metaspace") {
    const Metaspace options(step);
    return RestoreSpaces{Pattern::literal(options.marker), fused,
                         options.prepend != Metaspace::Prepend::never};
  }
  if (type == "Strip") {
    return Strip{step["content"].character(), step["start"].number(), step["stop"].number(), fused};
  }
  step["type"].reject_choice("ByteLevel, ByteFallback, Fuse, Replace, Metaspace and Strip");
}

/// Whether a fused step gives the same text however its token is divided into parts.
bool works_on_parts(const Setting& step) {
  if (step.type() == "Replace") {
    const std::string literal = step["pattern"]["String"].text_or_empty();
    return !literal.empty() && utf8::first_character(literal) == literal;
  }
  return step.type() != "ByteLevel" && step.type() != "ByteFallback";
}

}  // namespace

Decoder::Decoder(const Setting& setting) {
  if (!setting) steps_.emplace_back(SeparateWithSpaces{});
  bool fused = false;
  for (const Setting& step : setting.steps("decoders")) {
    if (fused && !works_on_parts(step)) steps_.emplace_back(WaitForTheEnd{});
    steps_.push_back(read_step(step, fused));
    fused = fused || step.type() == "Fuse" || step.type() == "ByteLevel";
  }
}

std::string Decoder::bytes_of(const std::string& token) const {
  for (const Step& step : steps_) {
    if (step.target<ByteLevel>()) return from_byte_alphabet(token).value_or(token);
    const auto byte = step.target<ByteFallback>() ? from_byte_token(token) : std::nullopt;
    if (byte) return {*byte};
  }
  const std::string text = Decoder(*this).feed({"a", token}, Input::ends);
  return text.starts_with('a') ? text.substr(1) : text;
}

std::string Decoder::feed(Tokens tokens, Input input) {
  bytes_fed_ += bytes_in(tokens);
  for (Step& step : steps_) {
    step(tokens, input);
    check_growth(bytes_fed_, bytes_in(tokens));
  }
  return joined(tokens);
}

}  // namespace floret
