#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <utility>

namespace floret {

/// Random choices that are the same on every platform. The standard fixes its engines' output, but
/// not that of its distributions or of std::shuffle.
class Draws {
public:
  /// Each gets a sequence of its own from one seed.
  enum class Purpose : std::uint32_t { split, order, first_values };

  Draws(std::uint64_t seed, Purpose purpose, std::uint32_t round = 0) {
    std::seed_seq words{static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32U),
                        static_cast<std::uint32_t>(purpose), round};
    engine_.seed(words);
  }

  std::size_t below(std::size_t bound) { return engine_() % bound; }

  /// Uniform, from -bound to bound.
  float within(float bound) { return bound * (static_cast<float>(engine_() >> 40U) / 0x1p23F - 1); }

  template <class Item>
  void shuffle(std::span<Item> items) {
    for (std::size_t left = items.size(); left > 1; --left) {
      std::swap(items[left - 1], items[below(left)]);
    }
  }

private:
  std::mt19937_64 engine_;
};

}  // namespace floret
