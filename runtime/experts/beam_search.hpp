#pragma once

#include <functional>
#include <set>
#include <span>
#include <vector>

#include "runtime/base/tensor.hpp"

namespace floret {

using Coordinates = std::vector<int>;

struct Candidate {
  Coordinates coordinates;
  double score = 0;
};

/// The coordinates that follow each of some prefixes, which are equally long.
using Successors = std::function<std::vector<std::set<int>>(std::span<const Coordinates>)>;

/// For each sample, up to `k_best` places in a grid that may have holes, best first. `scores` has a
/// float32 tensor [samples, size] for each dimension, and a place's score is the sum of its
/// coordinates'. A coordinate whose score is not finite is passed over.
///
/// On a full grid these are the very best. It asks about no prefix twice, and about all samples'
/// prefixes of one length together.
std::vector<std::vector<Candidate>> beam_search(std::span<const Tensor> scores, int k_best,
                                                const Successors& successors);

}  // namespace floret
