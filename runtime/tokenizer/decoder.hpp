#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/tokenizer/setting.hpp"

namespace floret {

/// The file's "decoder": turns tokens back into text, all at once or a few at a time.
/// It remembers what it has been fed, so each text takes a copy of a fresh one.
class Decoder {
public:
  using Tokens = std::vector<std::string>;
  enum class Input { continues, ends };
  /// Rewrites the tokens in place, and may hold text back until the input ends.
  using Step = std::function<void(Tokens&, Input)>;

  explicit Decoder(const Setting& setting);

  /// The text that these tokens settle. Always valid UTF-8.
  std::string feed(Tokens tokens, Input input);
  /// In the middle of a text, and with nothing held back or repaired.
  std::string bytes_of(const std::string& token) const;

private:
  std::vector<Step> steps_;
  std::size_t bytes_fed_ = 0;
};

}  // namespace floret
