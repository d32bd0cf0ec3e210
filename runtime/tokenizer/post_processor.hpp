#pragma once

#include <vector>

#include "runtime/model/model_shape.hpp"
#include "runtime/tokenizer/setting.hpp"

namespace floret {

/// The file's "post_processor": the tokens that go around a single text.
struct PostProcessor {
  static PostProcessor read(const Setting& setting);

  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

}  // namespace floret
