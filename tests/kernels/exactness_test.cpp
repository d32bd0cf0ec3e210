// The answer does not depend on how the work was divided.
#include <algorithm>
#include <future>
#include <limits>

#include "tests/kernels/harness.hpp"
#include "tests/support/fixtures.hpp"

namespace floret::test {
namespace {

constexpr int length = 101;

/// One sequence, and its output when it runs alone and whole on one thread.
struct Trial {
  Trial(const std::string& name, WeightType weights)
      : loaded(fixture(name), {weights, Kernels::tuned, 3}),
        input(random(length, 1)),
        output(Loaded(fixture(name), {weights}).forward(input)) {}

  Tensor random(int tokens, unsigned seed) const {
    return random_tensor({tokens, loaded.model.shape().hidden_size}, seed);
  }

  void check_step(const CachedRow& row, int begin, int end) {
    CHECK(same_bits(loaded.step(row, input, begin, end), output.slice(begin, end)));
  }

  Loaded loaded;
  Tensor input;
  Tensor output;
};

void for_each_trial(void (*check)(Trial&)) {
  for (const std::string& set : instruction_sets()) {
    const ForcedInstructionSet forced(set);
    const auto try_out = [&](const std::string& name, WeightType weights) {
      INFO(set, " ", name, " ", name_of(weights));
      Trial trial(name, weights);
      check(trial);
    };
    for (const std::string name : {"llama", "bloom", "gpt2"}) {
      for (const WeightType weights : weight_types) try_out(name, weights);
    }
    // To save time, windows, mixtures and the rest take turns at the types.
    std::size_t turn = 0;
    for (const std::string name :
         {"mistral", "qwen3", "falcon-alibi", "mixtral", "qwen3_moe", "qwen3_moe-options"}) {
      try_out(name, weight_types.at(turn++ % weight_types.size()));
    }
  }
}

TEST_CASE("any chunking of a prompt, on more threads, gives the bits of forward") {
  for_each_trial([](Trial& trial) {
    for (const int chunk : {1, 2, 5, 7, 32, 47, length}) {
      CAPTURE(chunk);
      const CachedRow row = trial.loaded.open_row(length);
      for (int begin = 0; begin < length; begin += chunk) {
        trial.check_step(row, begin, std::min(length, begin + chunk));
      }
    }
  });
}

TEST_CASE("no chunking changes a bit where a window's edge passes through attention's spans") {
  constexpr int tokens = 650;
  for (const std::string& set : instruction_sets()) {
    const ForcedInstructionSet forced(set);
    for (const std::string name : {"qwen2-window", "mistral-long", "falcon-alibi"}) {
      INFO(set, " ", name);
      Loaded loaded(fixture(name), {WeightType::bf16, Kernels::tuned, 2});
      const Tensor input = random_tensor({tokens, loaded.model.shape().hidden_size}, 1);
      const Tensor output = Loaded(fixture(name), {WeightType::bf16}).forward(input);
      const CachedRow row = loaded.open_row(tokens);
      for (const int chunk : {1, 37, 256}) {
        for (int begin = 0; begin < tokens; begin += chunk) {
          const int end = std::min(tokens, begin + chunk);
          INFO("tokens ", begin, " to ", end);
          CHECK(same_bits(loaded.step(row, input, begin, end), output.slice(begin, end)));
        }
      }
    }
  }
}

TEST_CASE("neighbours in a step change no bit") {
  for_each_trial([](Trial& trial) {
    Loaded& loaded = trial.loaded;
    // Together they are too many for one slice.
    std::vector rows{loaded.open_row(201), loaded.open_row(length), loaded.open_row(6)};
    for (const auto& counts : {std::array{200, length - 1, 3}, {1, 1, 3}}) {
      for (std::size_t i = 0; i < rows.size(); ++i) {
        rows[i].position += rows[i].count;
        rows[i].count = counts.at(i);
      }
      const int begin = rows[1].position;
      const Tensor batch = Tensor::concatenate(
          std::vector{trial.random(counts[0], 2), trial.input.slice(begin, begin + counts[1]),
                      trial.random(3, 3)});
      const Tensor output = loaded.engine.step(loaded.blocks, batch, rows);
      CHECK(same_bits(output.slice(counts[0], counts[0] + counts[1]),
                      trial.output.slice(begin, begin + counts[1])));
    }
  });
}

TEST_CASE("neighbours in a forward pass change no bit") {
  for_each_trial([](Trial& trial) {
    // So many short rows that the pass goes in several groups.
    std::vector<int> lengths(40, 2);
    lengths.insert(lengths.end(), {length, 9});
    const Tensor batch =
        Tensor::concatenate(std::vector{trial.random(80, 2), trial.input, trial.random(9, 3)});
    const Tensor output = trial.loaded.engine.forward(trial.loaded.blocks, batch, lengths);
    CHECK(same_bits(output.slice(80, 80 + length), trial.output));
  });
}

TEST_CASE("splitting the blocks between engines changes no bit") {
  for_each_trial([](Trial& trial) {
    Tensor hidden = trial.input;
    for (const auto& [first, count] : {std::pair{0, 1}, {1, 2}, {3, 1}}) {
      const CachedRow whole = trial.loaded.open_row(length);
      const CachedRow row{0, length, {whole.tables.begin(), whole.tables.begin() + count}};
      hidden = Engine(trial.loaded.model, Loaded::cache_pages)
                   .step(std::span(trial.loaded.blocks).subspan(first, count), hidden, {&row, 1});
    }
    CHECK(same_bits(hidden, trial.output));
  });
}

TEST_CASE("what a rewind leaves in the pages changes no bit, even if it is NaN") {
  for_each_trial([](Trial& trial) {
    const Tensor poison = trial.input.clone();
    std::ranges::fill(poison.floats(), std::numeric_limits<float>::quiet_NaN());
    const CachedRow row = trial.loaded.open_row(length);
    int begin = 0;
    for (const int end : {1, 30, 31, 32, 33, 70, length}) {
      trial.loaded.step(row, poison, begin, length);
      trial.check_step(row, begin, end);
      begin = end;
    }
  });
}

TEST_CASE("a copied page continues a sequence after the first is released") {
  for_each_trial([](Trial& trial) {
    const CachedRow row = trial.loaded.open_row(length);
    trial.check_step(row, 0, 40);
    CachedRow fork = trial.loaded.open_row(length);
    for (std::size_t block = 0; block < row.tables.size(); ++block) {
      fork.tables[block][0] = row.tables[block][0];
      trial.loaded.engine.copy_page(row.tables[block][1], fork.tables[block][1]);
      trial.loaded.engine.release_pages(std::span(row.tables[block]).subspan(1));
    }
    trial.check_step(fork, 40, length);
  });
}

TEST_CASE("the head gives a token the same bits alone as in company") {
  for_each_trial([](Trial& trial) {
    Loaded& loaded = trial.loaded;
    const Tensor all = loaded.engine.logits(*loaded.ends, trial.output);
    CHECK(same_bits(loaded.engine.logits(*loaded.ends, trial.output.slice(50, 51)),
                    all.slice(50, 51)));
  });
}

TEST_CASE("engines that load from one model and run at once agree") {
  const Trial trial("llama", WeightType::bf16);
  const auto run = [&] {
    const Model& model = trial.loaded.model;
    const std::vector blocks{model.load_block(0), model.load_block(1), trial.loaded.blocks[2],
                             trial.loaded.blocks[3]};
    return Engine(model, 0).forward(blocks, trial.input, std::vector{length});
  };
  std::array<std::future<Tensor>, 4> results;
  for (auto& result : results) result = std::async(std::launch::async, run);
  for (auto& result : results) CHECK(same_bits(result.get(), trial.output));
}

}  // namespace
}  // namespace floret::test
