#include "runtime/experts/beam_search.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/base/error.hpp"
#include "runtime/experts/expert_uid.hpp"

namespace floret {
namespace {

using Beam = std::vector<Candidate>;

class BeamSearch {
public:
  BeamSearch(std::span<const Tensor> scores, int width, const Successors& successors)
      : scores_(scores), width_(width), successors_(successors) {}

  /// A dead end would waste a place in a beam, so it is cut off and the search starts again.
  std::vector<Beam> run() {
    std::vector<Beam> beams;
    std::size_t dimension = 0;
    while (dimension < scores_.size()) {
      if (dimension == 0) beams.assign(scores_[0].size(0), Beam(1));
      if (learn_successors(beams, scores_[dimension].size(1))) {
        for (std::size_t sample = 0; sample < beams.size(); ++sample)
          beams[sample] = extend(beams[sample], row(dimension, sample));
        ++dimension;
      } else {
        dimension = 0;
      }
    }
    return beams;
  }

private:
  std::span<const float> row(std::size_t dimension, std::size_t sample) const {
    const auto size = static_cast<std::size_t>(scores_[dimension].size(1));
    return scores_[dimension].floats().subspan(sample * size, size);
  }

  /// False if it has met a dead end.
  bool learn_successors(const std::vector<Beam>& beams, std::int64_t size) {
    std::vector<Coordinates> unknown;
    for (const Beam& beam : beams) {
      for (const Candidate& candidate : beam) {
        if (known_.try_emplace(candidate.coordinates).second)
          unknown.push_back(candidate.coordinates);
      }
    }
    if (unknown.empty()) return true;
    std::vector<std::set<int>> found = successors_(unknown);
    bool all_lead_on = true;
    for (std::size_t i = 0; i < unknown.size(); ++i) {
      std::erase_if(found.at(i), [&](int next) { return next < 0 || next >= size; });
      known_[unknown[i]] = std::move(found[i]);
      for (Coordinates end = unknown[i]; !end.empty() && known_[end].empty();) {
        const int last = end.back();
        end.pop_back();
        known_[end].erase(last);
        all_lead_on = false;
      }
    }
    return all_lead_on;
  }

  Beam extend(const Beam& beam, std::span<const float> scores) const {
    struct Step {
      double cost;  // First, so that the best sort first, and ties fall the same way everywhere.
      std::size_t from;
      int coordinate;

      auto operator<=>(const Step&) const = default;
    };
    std::vector<Step> steps;
    for (std::size_t from = 0; from < beam.size(); ++from) {
      for (const int next : known_.at(beam[from].coordinates)) {
        if (std::isfinite(scores[next]))
          steps.push_back({-(beam[from].score + scores[next]), from, next});
      }
    }
    const auto kept = std::min<std::ptrdiff_t>(width_, std::ssize(steps));
    std::partial_sort(steps.begin(), steps.begin() + kept, steps.end());
    Beam longer;
    for (const auto& [cost, from, coordinate] : std::span(steps).first(kept)) {
      longer.push_back({beam[from].coordinates, -cost});
      longer.back().coordinates.push_back(coordinate);
    }
    return longer;
  }

  std::span<const Tensor> scores_;
  int width_;
  const Successors& successors_;
  std::map<Coordinates, std::set<int>> known_;
};

}  // namespace

std::vector<Beam> beam_search(std::span<const Tensor> scores, int k_best,
                              const Successors& successors) {
  if (k_best < 1) refuse("k_best must be at least 1, not {}", k_best);
  if (scores.empty() || scores.size() > ExpertUid::max_dimensions)
    refuse("a grid has from 1 to {} dimensions, not {}", ExpertUid::max_dimensions, scores.size());
  for (const Tensor& each : scores) {
    if (each.dtype() != DType::f32 || each.shape().size() != 2 || each.size(0) != scores[0].size(0))
      refuse("each dimension's scores must be f32 [samples, size], not {} {}",
             name_of(each.dtype()), to_string(each.shape()));
  }
  return BeamSearch(scores, k_best, successors).run();
}

}  // namespace floret
