#include <random>

#include <doctest/doctest.h>

#include "runtime/speculation/governor.hpp"
#include "runtime/speculation/text_lookup.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;
using Ids = std::vector<TokenId>;
using Draft = std::vector<Grounds>;

/// A text whose guesses are right by chance, on a route whose steps take known times.
struct Simulation {
  Duration plain_step;
  Duration guess_cost;
  double chance = 0;
  Governor governor;
  std::mt19937 random{1};
  int guesses = 0;

  /// Makes about so many tokens. Returns the speed, where plain steps give 1.
  double run(int tokens) {
    Duration total{};
    int made = 0;
    for (guesses = 0; made < tokens; ++made) {
      Draft draft{Grounds::fair};
      while (draft.size() < 16 && governor.admits(draft)) draft.push_back(Grounds::fair);
      const int drafted = static_cast<int>(draft.size()) - 1;
      const Duration taken = plain_step + drafted * guess_cost;
      governor.note_step(drafted, taken);
      total += taken;
      guesses += drafted;
      for (int i = 0; i < drafted; ++i, ++made) {
        const bool is_right = std::bernoulli_distribution(chance)(random);
        governor.note_verdict(Grounds::fair, is_right);
        if (!is_right) break;
      }
    }
    return made * to_seconds(plain_step) / to_seconds(total);
  }

  /// That of the best fixed length of draft, for one who knew the chance and the times.
  double best_speed() const {
    double best = 0;
    double tokens = 0;
    for (int drafted = 0; drafted < 16; ++drafted) {
      tokens += std::pow(chance, drafted);
      best =
          std::max(best, tokens / (1 + drafted * to_seconds(guess_cost) / to_seconds(plain_step)));
    }
    return best;
  }
};

}  // namespace

TEST_CASE("lookup guesses what followed the longest match, and of equals the latest") {
  TextLookup lookup;
  CHECK(lookup.guess(Ids{1, 2, 3, 7, 9, 2, 4, 1, 2}) == 3);
  CHECK(lookup.guess(Ids{1, 2, 3, 1, 2, 4, 1, 2}) == 4);
  CHECK(lookup.guess(Ids{5, 5}) == 5);
  CHECK_FALSE(lookup.grounds(Ids{}));
  CHECK_FALSE(lookup.grounds(Ids{1}));
  CHECK_FALSE(lookup.grounds(Ids{1, 1, 2}));
}

TEST_CASE("a longer match makes for better grounds") {
  const TextLookup lookup;
  CHECK(lookup.grounds(Ids{1, 2, 1}) == Grounds::slight);
  CHECK(lookup.grounds(Ids{1, 2, 3, 9, 1, 2, 3}) == Grounds::weak);
  CHECK(lookup.grounds(Ids{1, 2, 3, 4, 9, 1, 2, 3, 4}) == Grounds::fair);
  CHECK(lookup.grounds(Ids(100, 7)) == Grounds::overwhelming);
}

TEST_CASE("the governor comes near the best length of draft, and never costs much") {
  for (const Duration guess_cost : {1ms, 5ms, 20ms, 50ms, 100ms}) {
    for (const double chance : {0.0, 0.1, 0.3, 0.6, 0.9, 1.0}) {
      CAPTURE(to_seconds(guess_cost));
      CAPTURE(chance);
      Simulation simulation{50ms, guess_cost, chance};
      const double speed = simulation.run(2000);
      CHECK(speed > 0.95);
      CHECK(speed > 0.9 * simulation.best_speed());
    }
  }
}

TEST_CASE("the governor stops guesses that are wrong, and finds out when they are right again") {
  Simulation simulation{10ms, 2ms, 0};
  simulation.run(100);
  simulation.run(400);
  CHECK(simulation.guesses > 0);
  CHECK(simulation.guesses <= 400 / 20);

  simulation.chance = 1;
  simulation.run(200);
  CHECK(simulation.run(200) > 3);
}

TEST_CASE("the governor stops right guesses that are dear, and finds out when they are cheap") {
  Simulation simulation{10ms, 15ms, 1};
  simulation.run(100);
  simulation.run(640);
  CHECK(simulation.guesses == 10);

  simulation.guess_cost = 1ms;
  simulation.run(300);
  CHECK(simulation.run(200) > 4);
}

TEST_CASE("the governor counts the delay that a guess is to the texts that share its pass") {
  // A row is cheap beside a pass of 32, but nearly all of that pass is rows.
  Simulation simulation{36ms, 1ms, 0.3};
  simulation.run(100);
  simulation.run(640);
  CHECK(simulation.guesses > 400);

  simulation.governor.note_company(32);
  simulation.run(640);
  CHECK(simulation.guesses <= 640 / 32);

  simulation.governor.note_company(1);
  simulation.run(640);
  CHECK(simulation.guesses > 400);
}

TEST_CASE("the governor tries no guess until a drafter's catching up is paid for") {
  Simulation simulation{10ms, 2ms, 0};
  simulation.run(100);
  simulation.governor.note_catching_up(50ms);
  simulation.run(400);
  CHECK(simulation.guesses == 0);
  simulation.run(200);
  CHECK(simulation.guesses == 1);
}

TEST_CASE("the governor notices that plain steps have become faster than guessing") {
  Simulation simulation{100ms, 10ms, 0.5};
  simulation.run(100);
  simulation.plain_step = 10ms;
  simulation.run(400);
  CHECK(simulation.run(400) > 0.95);
}

TEST_CASE("steps go ahead of their verdicts only on a slow link, and behind likely guesses") {
  Simulation simulation{50ms, 1ms, 1};
  simulation.run(100);
  const Draft likely(16, Grounds::fair);
  simulation.governor.note_travel(200us);
  CHECK_FALSE(simulation.governor.admits_step_ahead(likely));
  simulation.governor.note_travel(40ms);
  CHECK(simulation.governor.admits_step_ahead(likely));
  CHECK_FALSE(simulation.governor.admits_step_ahead(Draft(16, Grounds::weak)));
}

}  // namespace floret::test
