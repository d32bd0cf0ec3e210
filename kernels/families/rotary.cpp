#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/families/family.hpp"

namespace floret {
namespace {

constexpr double turn = 2 * std::numbers::pi;

/// Leaves `kept` of a frequency as it is, and divides the rest by `factor`.
float blend(float frequency, double factor, double kept) {
  return static_cast<float>(std::lerp(frequency / factor, frequency, std::clamp(kept, 0.0, 1.0)));
}

void scale_linearly(Rotary& rotary, const Config& rope) {
  const double factor = rope.number("factor");
  for (float& frequency : rotary.frequencies) frequency = blend(frequency, factor, 0);
}

/// Slows the frequencies that made few turns over the context that the model was trained on.
void scale_as_llama3(Rotary& rotary, const Config& rope, int trained) {
  const double factor = rope.number("factor");
  const double few = rope.number("low_freq_factor");
  const double many = rope.number("high_freq_factor");
  if (many < few) rope.reject("high_freq_factor", "must be at least low_freq_factor");
  for (float& frequency : rotary.frequencies) {
    const double turns = trained * double{frequency} / turn;
    frequency = blend(frequency, factor, turns >= many ? 1 : (turns - few) / (many - few));
  }
}

double yarn_amplitude(const Config& rope, double factor) {
  const auto growth = [&](double rate) { return 1 + 0.1 * rate * std::log(std::max(factor, 1.0)); };
  const bool as_ratio = rope.has_nonzero("mscale") && rope.has_nonzero("mscale_all_dim");
  return rope.number(
      "attention_factor",
      as_ratio ? growth(rope.number("mscale")) / growth(rope.number("mscale_all_dim")) : growth(1));
}

/// The same idea, blended by index rather than by turns, and with a gain.
void scale_as_yarn(Rotary& rotary, const Config& rope, double theta, int trained, int context) {
  const double factor = yarn_factor(rope, trained, context);
  const auto half = static_cast<double>(rotary.frequencies.size());
  const auto index_making = [&](const std::string& key, double fallback) {
    const double turns = rope.has_nonzero(key) ? rope.number(key) : fallback;
    return half * std::log(trained / (turns * turn)) / std::log(theta);
  };
  double low = std::max(index_making("beta_fast", 32), 0.0);
  double high = std::min(index_making("beta_slow", 1), 2 * half - 1);
  if (rope.flag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  const double span = high == low ? 0.001 : high - low;
  for (std::size_t i = 0; i < rotary.frequencies.size(); ++i) {
    const double kept = 1 - (static_cast<double>(i) - low) / span;
    rotary.frequencies[i] = blend(rotary.frequencies[i], factor, kept);
  }
  rotary.amplitude = static_cast<float>(yarn_amplitude(rope, factor));
}

}  // namespace

Rotary read_rotary(const Config& config, int head_size, int context_length, double usual_theta) {
  const Config rope = find_rope_section(config);
  const auto holder = [&](const char* key) -> const Config& {
    return rope.has(key) ? rope : config;
  };
  if (holder("partial_rotary_factor").number("partial_rotary_factor", 1) != 1) {
    holder("partial_rotary_factor").reject("partial_rotary_factor", "Floret turns whole heads");
  }
  if (config.flag("rope_interleaved", false)) {
    config.reject("rope_interleaved", "Floret pairs the two halves of a head");
  }
  if (head_size % 2 != 0) config.reject("head_dim", "rotary positions need heads of an even size");
  const double theta = holder("rope_theta").number("rope_theta", usual_theta);
  if (theta <= 1) holder("rope_theta").reject("rope_theta", "must be more than 1");

  // In float32, as in transformers: a long context multiplies any difference in rounding.
  Rotary rotary;
  for (int i = 0; i < head_size; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(head_size);
    rotary.frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }

  const int trained = trained_context(config, rope, context_length);
  const std::string kind_key = kind_key_of(rope);
  const std::string kind = rope.text(kind_key, "default");
  if (kind == "linear") {
    scale_linearly(rotary, rope);
  } else if (kind == "llama3") {
    scale_as_llama3(rotary, rope, trained);
  } else if (kind == "yarn") {
    scale_as_yarn(rotary, rope, theta, trained, context_length);
  } else if (kind != "default") {
    rope.reject(kind_key, "Floret has only default, linear, llama3 and yarn");
  }
  return rotary;
}

}  // namespace floret
