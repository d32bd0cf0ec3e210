#pragma once

#include <random>

#include <doctest/doctest.h>

namespace floret::test {

class Dice {
public:
  explicit Dice(int seed) : engine(seed) {}

  int between(int least, int most) { return std::uniform_int_distribution(least, most)(engine); }
  bool one_in(int cases) { return between(1, cases) == 1; }

  template <class Items>
  auto pick(const Items& items) {
    return items[between(0, static_cast<int>(std::size(items)) - 1)];
  }

  std::mt19937_64 engine;
};

/// A failure inside `check` prints its seed.
template <class Check>
void for_seeds(int seeds, Check check) {
  for (int seed = 0; seed < seeds; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    check(dice);
  }
}

}  // namespace floret::test
