#pragma once

#include <functional>
#include <vector>

#include "runtime/tokenizer/fragment.hpp"
#include "runtime/tokenizer/setting.hpp"

namespace floret {

/// The file's "normalizer": rewrites text before it is cut into words.
class Normalizer {
public:
  using Step = std::function<void(Fragment&)>;

  explicit Normalizer(const Setting& setting);

  Fragment normalize(Fragment fragment) const;

private:
  std::vector<Step> steps_;
};

}  // namespace floret
