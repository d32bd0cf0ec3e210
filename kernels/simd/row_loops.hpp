#pragma once

#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

#include "kernels/simd/instruction_set.hpp"

namespace floret::simd {

/// The loops over one row of floats. Element i always goes to lane i % lanes, and lanes are summed
/// in order, so a result depends on nothing but the row.
template <class Lanes>
class RowLoops {
public:
  static void normalize(const float* in, int width, const float* weight, const float* bias,
                        float epsilon, float* out) {
    const auto count = static_cast<float>(width);
    float mean = 0;
    if (bias) {
      Vector sums{};
      for_each_vector(width, [&](int i, int n) { sums += load(in + i, n); });
      mean = total(sums) / count;
    }
    Vector squares{};
    for_each_vector(width, [&](int i, int n) {
      const Vector centred = load(in + i, n, mean) - mean;
      squares = Lanes::multiply_add(centred, centred, squares);
    });
    const float scale = 1 / std::sqrt(total(squares) / count + epsilon);
    for_each_vector(width, [&](int i, int n) {
      const Vector scaled = (load(in + i, n) - mean) * scale * load(weight + i, n);
      store(bias ? scaled + load(bias + i, n) : scaled, out + i, n);
    });
  }

  static void activate(Activation activation, const float* in, int width, float* out) {
    const auto apply = [&](auto function) {
      for_each_vector(width, [&](int i, int n) { store(function(load(in + i, n)), out + i, n); });
    };
    switch (activation) {
      case Activation::silu: apply([](Vector x) { return x / (1.0F + exp(-x)); }); break;
      case Activation::gelu: apply(gelu); break;
      case Activation::gelu_tanh: apply(gelu_tanh); break;
      case Activation::relu: apply([](Vector x) { return x < 0.0F ? Vector{} : x; }); break;
    }
  }

  static Softmax exponentiate(float* scores, int count, float scale, float slope, int first) {
    Vector distance{};
    for (int lane = 0; lane < lanes; ++lane) distance[lane] = static_cast<float>(first - lane);
    Vector peaks = Lanes::broadcast(masked);
    for_each_vector(count, [&](int i, int n) {
      const Vector score = load(scores + i, n, masked) * scale - distance * slope;
      store(score, scores + i, n);
      peaks = score > peaks ? score : peaks;
      distance -= static_cast<float>(lanes);
    });
    float peak = masked;
    for (int lane = 0; lane < lanes; ++lane) peak = peaks[lane] > peak ? peaks[lane] : peak;

    Vector sums{};
    for_each_vector(count, [&](int i, int n) {
      const Vector weight = exp(load(scores + i, n, masked) - peak);
      store(weight, scores + i, n);
      sums += weight;
    });
    return {peak, total(sums)};
  }

private:
  using Vector = Lanes::Vector;
  using Integers = decltype(Vector{} < Vector{});

  static constexpr int lanes = sizeof(Vector) / sizeof(float);
  static constexpr float masked = -std::numeric_limits<float>::infinity();

  /// Calls `action(first, count)` for each whole vector, and then for the rest.
  template <class Action>
  static void for_each_vector(int width, Action action) {
    int i = 0;
    for (; i + lanes <= width; i += lanes) action(i, lanes);
    if (i < width) action(i, width - i);
  }

  static Vector load(const float* from, int count, float padding = 0) {
    if (count == lanes) return Lanes::load(from);
    Vector vector = Lanes::broadcast(padding);
    for (int lane = 0; lane < count; ++lane) vector[lane] = from[lane];
    return vector;
  }

  static void store(Vector vector, float* to, int count) {
    if (count == lanes) {
      Lanes::store(vector, to);
    } else {
      for (int lane = 0; lane < count; ++lane) to[lane] = vector[lane];
    }
  }

  static float total(Vector vector) {
    float sum = 0;
    for (int lane = 0; lane < lanes; ++lane) sum += vector[lane];
    return sum;
  }

  /// As 2^n e^r, with e^r by its series. It never gives infinity, and gives 0 for a subnormal.
  static Vector exp(Vector x) {
    constexpr float ln2_high = 355.0F / 512;  // Short, so that its product with n is exact.
    constexpr auto ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);
    constexpr float rounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.

    const Integers vanishes = x < -87.0F;
    x = x > 88.0F ? Lanes::broadcast(88) : x;
    x = vanishes ? Vector{} : x;
    const Vector rounded = x * std::numbers::log2e_v<float> + rounder;
    const Vector n = rounded - rounder;
    const Vector r = x - n * ln2_high - n * ln2_low;
    Vector series = Lanes::broadcast(1.0F / 5040);
    for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
      series = Lanes::multiply_add(series, r, Lanes::broadcast(term));
    }
    const Integers exponent = (reinterpret_cast<Integers>(rounded) + 127) & 0xFF;
    return vanishes ? Vector{} : series * reinterpret_cast<Vector>(exponent << 23);
  }

  static Vector gelu(Vector x) {
    Vector erf = x / std::numbers::sqrt2_v<float>;
    for (int lane = 0; lane < lanes; ++lane) erf[lane] = std::erf(erf[lane]);
    return 0.5F * x * (1.0F + erf);
  }

  /// (1 + tanh u) / 2 is the sigmoid of 2u.
  static Vector gelu_tanh(Vector x) {
    constexpr auto factor = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
    return x / (1.0F + exp(-factor * x * (1.0F + 0.044715F * x * x)));
  }
};

}  // namespace floret::simd
