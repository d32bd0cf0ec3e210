#pragma once

#include <functional>
#include <vector>

#include "runtime/tokenizer/fragment.hpp"
#include "runtime/tokenizer/setting.hpp"

namespace floret {

/// The file's "pre_tokenizer": cuts text into the words inside which tokens may merge.
class PreTokenizer {
public:
  using Words = std::vector<Fragment>;
  /// Appends what becomes of one word. No word is empty.
  using Step = std::function<void(Fragment, Words&)>;

  explicit PreTokenizer(const Setting& setting);

  Words split(Fragment fragment) const;

private:
  std::vector<Step> steps_;
};

}  // namespace floret
