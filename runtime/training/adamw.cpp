#include "runtime/training/adamw.hpp"

#include <cmath>

namespace floret {
namespace {

constexpr double beta1 = 0.9;
constexpr double beta2 = 0.999;
constexpr float epsilon = 1e-8F;

std::vector<std::span<float>> floats_of(const Adapter& adapter) {
  std::vector<std::span<float>> parts;
  for (const Tensor& part : adapter.values()) parts.push_back(part.floats());
  return parts;
}

}  // namespace

void adamw_step(TrainingState& state, const Adapter& gradient, double rate, double weight_decay) {
  const auto step = static_cast<double>(++state.step);
  const auto kept = static_cast<float>(1 - rate * weight_decay);
  const auto step_size = static_cast<float>(rate / (1 - std::pow(beta1, step)));
  const auto second_correction = static_cast<float>(std::sqrt(1 - std::pow(beta2, step)));

  const auto values = floats_of(state.adapter);
  const auto firsts = floats_of(state.first_moment);
  const auto seconds = floats_of(state.second_moment);
  const auto slopes = floats_of(gradient);
  for (std::size_t part = 0; part < values.size(); ++part) {
    for (std::size_t i = 0; i < values[part].size(); ++i) {
      const float slope = slopes[part][i];
      float& first = firsts[part][i];
      float& second = seconds[part][i];
      first += static_cast<float>(1 - beta1) * (slope - first);
      second = static_cast<float>(beta2) * second + static_cast<float>(1 - beta2) * slope * slope;
      const float spread = std::sqrt(second) / second_correction + epsilon;
      values[part][i] = values[part][i] * kept - step_size * first / spread;
    }
  }
}

double clip_gradient(Adapter& gradient, double max_norm) {
  const auto parts = floats_of(gradient);
  double squares = 0;
  for (const auto part : parts) {
    for (const double slope : part) squares += slope * slope;
  }
  const double norm = std::sqrt(squares);
  const auto factor = static_cast<float>(max_norm / (norm + 1e-6));
  if (max_norm > 0 && factor < 1) {
    for (const auto part : parts) {
      for (float& slope : part) slope *= factor;
    }
  }
  return norm;
}

void add_scaled(Adapter& sum, const Adapter& term, float weight) {
  const auto sums = floats_of(sum);
  const auto terms = floats_of(term);
  for (std::size_t part = 0; part < sums.size(); ++part) {
    for (std::size_t i = 0; i < sums[part].size(); ++i) sums[part][i] += weight * terms[part][i];
  }
}

}  // namespace floret
