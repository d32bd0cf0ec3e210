// Each tuned op against its LibTorch form, on sizes that fill no vector, panel, tile or page.
#include <algorithm>
#include <cmath>
#include <numeric>

#include <doctest/doctest.h>

#include "kernels/ops/form.hpp"
#include "kernels/storage/mapping.hpp"
#include "kernels/threads/thread_pool.hpp"
#include "kernels/torch/residence.hpp"
#include "tests/kernels/harness.hpp"

namespace floret::test {
namespace {

std::vector<float> random_floats(int count, unsigned seed) {
  const Tensor tensor = random_tensor({count}, seed);
  return {tensor.floats().begin(), tensor.floats().end()};
}

Linear random_linear(WeightType type, int inputs, int outputs, bool bias, unsigned seed = 1) {
  const Tensor weights =
      random_tensor({outputs, inputs}, seed, 1 / std::sqrt(static_cast<float>(inputs)));
  const std::size_t bytes = PackedMatrix::bytes_for(type, inputs, outputs);
  Linear linear{{type, inputs, outputs, reserve_memory(bytes, PageSize::normal)}};
  REQUIRE(linear.weight.pack(
      0, outputs, {weights.bytes().data(), DType::f32, static_cast<std::size_t>(inputs), 1}));
  if (bias) linear.bias = random_floats(round_up(outputs, panel_width), 2);
  return linear;
}

/// The same KV pages as each form keeps them.
struct Caches {
  Caches(const KvLayout& layout, std::size_t pages)
      : tuned(layout, pages), libtorch(make_torch_form(1)->make_cache(layout, pages)) {}

  KvStore tuned;
  std::unique_ptr<KvCache> libtorch;
};

void check_forms_agree(const Program& program, const Tensor& input, int width,
                       TokenBatch batch = {}, float tolerance = 2e-5F, Caches* caches = nullptr) {
  const Tensor reference(DType::f32, {input.size(0), width});
  if (caches) batch.cache = caches->libtorch.get();
  make_torch_form(1)->run(program, batch, input, reference);
  if (caches) batch.cache = &caches->tuned;
  for (const std::string& set : instruction_sets()) {
    CAPTURE(set);
    const ForcedInstructionSet forced(set);
    ThreadPool pool(2);
    const Tensor tuned = random_tensor(reference.shape(), 9);
    make_tuned_form(pool)->run(program, batch, input, tuned);
    CHECK(largest_difference(tuned, reference) < tolerance);
  }
}

/// Makes rows that rounding to eight bits leaves as they are, with scales that differ by group.
void snap_to_bytes(const Tensor& input) {
  for (int token = 0; token < input.size(0); ++token) {
    const std::span<float> row = input.slice(token, token + 1).floats();
    for (int i = 0; i < std::ssize(row); ++i) {
      const float code = i % 32 == 0 ? std::copysign(127.0F, row[i])
                                     : std::clamp(std::round(row[i] * 40), -127.0F, 127.0F);
      row[i] = std::ldexp(code, -5 - (token + i / 64) % 3);
    }
  }
}

TEST_CASE("linear") {
  for (const WeightType type : weight_types) {
    for (const auto& size : {std::pair{1, 1}, {7, 15}, {129, 113}, {2051, 530}}) {
      const Linear linear = random_linear(type, size.first, size.second, size.first != 7);
      for (const int tokens : {1, 2, 3, 4, 5, 6, 7, 13, 32, 101}) {
        INFO(name_of(type), " ", tokens, " x ", size.first, " x ", size.second);
        const Tensor input = random_tensor({tokens, size.first}, 3);
        if (is_quantized(type)) snap_to_bytes(input);
        check_forms_agree([&](Ops& ops, Value x) { return ops.linear(x, linear); }, input,
                          size.second);
      }
    }
  }
}

TEST_CASE("a quantized layer rounds its input to at least eight bits, and passes a NaN on") {
  for (const WeightType type : {WeightType::int8, WeightType::int4}) {
    const Linear linear = random_linear(type, 333, 50, false);
    const auto multiply = [&](Ops& ops, Value x) { return ops.linear(x, linear); };
    const Tensor input = random_tensor({9, 333}, 3);
    std::ranges::fill(input.slice(4, 5).floats(), 0);
    // Groups peak near 2.6, so a step of 2.6 / 127 leaves errors that deviate by 0.006.
    check_forms_agree(multiply, input, 50, {}, 5 * 0.006F);

    input.floats()[100] = std::nanf("");
    for (const std::string& set : instruction_sets()) {
      const ForcedInstructionSet forced(set);
      ThreadPool pool(1);
      const Tensor output(DType::f32, {9, 50});
      make_tuned_form(pool)->run(multiply, {}, input, output);
      CHECK(std::ranges::count_if(output.floats(), [](float y) { return std::isnan(y); }) == 50);
    }
  }
}

TEST_CASE("the gradient of a linear layer of several tiles is the product with its transpose") {
  const Linear linear = random_linear(WeightType::bf16, 2051, 1100, true);
  const Tensor gradient = random_tensor({1, 1100}, 4);
  const Tensor result = input_gradient([&](Ops& ops, Value x) { return ops.linear(x, linear); }, {},
                                       random_tensor({1, 2051}, 5), gradient, {}, 2);
  const Tensor weights(DType::f32, {2051, 1100});
  linear.weight.unpack(0, 1100, {weights.floats().data(), 1100});
  const Tensor wanted(DType::f32, result.shape());
  for (int i = 0; i < 2051; ++i) {
    const auto row = weights.slice(i, i + 1).floats();
    wanted.floats()[i] = static_cast<float>(
        std::inner_product(row.begin(), row.end(), gradient.floats().begin(), 0.0));
  }
  CHECK(largest_difference(result, wanted) < 2e-5);
}

TEST_CASE("norm") {
  for (const Norm::Kind kind : {Norm::Kind::layer, Norm::Kind::rms}) {
    for (const int width : {1, 7, 8, 83, 4544}) {
      CAPTURE(width);
      Norm norm{kind, 1e-2F, random_floats(width, 1)};
      if (kind == Norm::Kind::layer) norm.bias = random_floats(width, 2);
      check_forms_agree([&](Ops& ops, Value x) { return ops.norm(x, norm); },
                        random_tensor({5, width}, 3), width);
      check_forms_agree([&](Ops& ops, Value x) { return ops.norm(x, norm); },
                        random_tensor({2, 3L * width}, 3), 3 * width);
    }
  }
}

TEST_CASE("activations, plain and gated, add and join") {
  const Tensor input = random_tensor({3, 2L * 37}, 1, 2);
  for (const Activation activation :
       {Activation::silu, Activation::gelu, Activation::gelu_tanh, Activation::relu}) {
    CAPTURE(static_cast<int>(activation));
    const auto activate = [&](Ops& ops, Value x) { return ops.activate(x, activation); };
    check_forms_agree(activate, input, 2 * 37);

    const Tensor extremes(DType::f32, {1, 7});
    std::ranges::copy(std::array{-1e10F, -200.F, -88.F, 0.F, 88.F, 200.F, 1e10F},
                      extremes.floats().begin());
    check_forms_agree(activate, extremes, 7);

    const auto gate_and_add = [&](Ops& ops, Value x) {
      const auto [gate, up] = x.split(37, 37);
      return ops.add(ops.gated(gate, up, activation), up);
    };
    check_forms_agree(gate_and_add, input, 37);
  }
  const auto swap = [](Ops& ops, Value x) {
    const auto [a, b] = x.split(21, 53);
    return ops.join(b, a);
  };
  check_forms_agree(swap, input, 2 * 37);
}

TEST_CASE("rotary") {
  const TokenBatch batch{{{0, 0, 3}, {3, 131000, 2}, {5, 31, 1}}};
  for (const int half : {1, 7, 32}) {
    CAPTURE(half);
    const Rotary rotary{random_floats(half, 1), 1.25F};
    check_forms_agree([&](Ops& ops, Value x) { return ops.rotary(x, rotary); },
                      random_tensor({6, 6L * half}, 2), 6 * half, batch);
  }
}

Program attending(const Attention& attention) {
  return [attention](Ops& ops, Value x) {
    const int keys = attention.kv_heads * attention.head_size;
    const auto [q, k, v] = x.split(x.width - 2 * keys, keys, keys);
    return ops.attention(q, k, v, attention);
  };
}

void check_attention(const Attention& attention, DType cache_type) {
  const int queries = attention.heads * attention.head_size;
  const int width = queries + 2 * attention.kv_heads * attention.head_size;
  Caches caches({cache_type, attention.kv_heads, attention.head_size}, 7);
  const auto check = [&](const std::vector<Segment>& segments) {
    const int tokens = segments.back().first_token + segments.back().count;
    check_forms_agree(attending(attention), random_tensor({tokens, width}, tokens), queries,
                      {segments}, 2e-5F, &caches);
  };
  const PageTable first{5, 0, 3, 6};
  const PageTable second{2, 4};
  const PageTable third{1};
  check({{0, 0, 61, &first}, {61, 0, 32, &second}});
  check({{0, 32, 1, &second}, {1, 61, 40, &first}, {41, 0, 1, &third}});
  check({{0, 1, 2, &third}, {2, 101, 2, &first}, {4, 33, 2, &second}});
}

TEST_CASE("attention over several spans has the same bits, whichever threads take them") {
  for (const int window : {0, 1, 40, 256, 523}) {
    CAPTURE(window);
    const Program attend = attending({2, 1, 13, 0.3F, {0.02F, 0.001F}, false, window});
    Caches caches({DType::f16, 1, 13}, 25);
    PageTable pages(25);
    std::iota(pages.rbegin(), pages.rend(), 0);
    const Tensor input = random_tensor({790, 52}, 1);
    check_forms_agree(attend, input, 26, {{{0, 0, 790, &pages}}}, 2e-5F, &caches);

    const auto run = [&](int threads, int begin, int end) {
      ThreadPool pool(threads);
      Tensor output(DType::f32, {end - begin, 26});
      make_tuned_form(pool)->run(attend, {{{0, begin, end - begin, &pages}}, &caches.tuned},
                                 input.slice(begin, end), output);
      return output;
    };
    const Tensor whole = run(1, 0, 790);
    for (const auto& [begin, end] :
         {std::pair{255, 257}, {290, 301}, {511, 512}, {512, 513}, {763, 775}, {777, 779}}) {
      CAPTURE(begin);
      CHECK(same_bits(run(3, begin, end), whole.slice(begin, end)));
    }
  }
}

TEST_CASE("attention") {
  for (const DType cache_type : {DType::f32, DType::f16}) {
    for (const int head_size : {1, 13, 64, 150}) {
      INFO(name_of(cache_type), " heads of ", head_size);
      const float scale = 1 / std::sqrt(static_cast<float>(head_size));
      check_attention({3, 3, head_size, scale, {4, 0.25F, 0.01F}}, cache_type);
      check_attention({10, 2, head_size, scale}, cache_type);
      check_attention({29, 1, head_size, scale}, cache_type);
      check_attention(
          {.heads = 6, .kv_heads = 2, .head_size = head_size, .scale = scale, .window = 37},
          cache_type);
      check_attention({4, 2, head_size, scale, {0.3F, 0.11F, 0.07F, 0.013F}, true}, cache_type);
    }
  }
}

Mixture random_mixture(WeightType type, int experts, int chosen) {
  Mixture mixture{.chosen = chosen, .renormalises = chosen != 3};
  mixture.router = random_linear(WeightType::f32, 45, experts, false);
  for (int i = 0; i < experts; ++i) {
    GatedMlp& expert = mixture.experts.emplace_back();
    expert.gate_up = random_linear(type, 45, 2 * 23, false, 10 + i);
    expert.down = random_linear(type, 23, 45, false, 100 + i);
  }
  return mixture;
}

Tensor by_libtorch(const Program& program, const Tensor& input, int width) {
  Tensor output(DType::f32, {input.size(0), width});
  make_torch_form(1)->run(program, {}, input, output);
  return output;
}

TEST_CASE("a mixture, routed by the host or by the device") {
  for (const auto& [experts, chosen] : {std::pair{1, 1}, {5, 2}, {19, 3}, {4, 4}}) {
    const Mixture packed = random_mixture(WeightType::bf16, experts, chosen);
    Mixture resident = random_mixture(WeightType::bf16, experts, chosen);
    move_to({}, resident);
    for (const int tokens : {1, 2, 7, 90}) {
      const Tensor input = random_tensor({tokens, 45}, 3);
      check_forms_agree(packed, input, 45);
      CHECK(largest_difference(by_libtorch(resident, input, 45), by_libtorch(packed, input, 45)) <
            2e-5);
    }
  }
}

TEST_CASE("a mixture reads only the chosen experts, and lets a NaN spoil only its own token") {
  Mixture mixture = random_mixture(WeightType::int8, 6, 2);
  const Tensor input = random_tensor({2, 45}, 3);
  input.floats()[50] = std::nanf("");
  ThreadPool pool(1);
  const Tensor both(DType::f32, {2, 45});
  make_tuned_form(pool)->run(mixture, {}, input, both);
  CHECK(std::isnan(both.floats().back()));

  const Tensor token = input.slice(0, 1);
  const Tensor scores =
      by_libtorch([&](Ops& ops, Value x) { return ops.linear(x, mixture.router); }, token, 6);
  for (int i = 0; i < 6; ++i) {
    const auto is_higher = [&](float score) { return score > scores.floats()[i]; };
    if (std::ranges::count_if(scores.floats(), is_higher) < 2) continue;
    // Reading these would crash.
    mixture.experts[i].gate_up.weight = {WeightType::int8, 45, 2 * 23, nullptr};
    mixture.experts[i].down.weight = {WeightType::int8, 23, 45, nullptr};
  }
  const Tensor alone(DType::f32, {1, 45});
  make_tuned_form(pool)->run(mixture, {}, token, alone);
  CHECK(same_bits(alone, both.slice(0, 1)));
}

TEST_CASE("a resident layer computes what it did when it was packed, in both directions") {
  for (const WeightType type : weight_types) {
    for (const auto& [inputs, outputs] : {std::pair{1, 1}, {129, 113}, {2051, 530}}) {
      Linear linear = random_linear(type, inputs, outputs, true);
      const Program program = [&](Ops& ops, Value x) { return ops.linear(x, linear); };
      const Tensor input = random_tensor({3, inputs}, 3);
      const Tensor gradient = random_tensor({3, outputs}, 4);
      const Tensor forward = by_libtorch(program, input, outputs);
      const Tensor backward = input_gradient(program, {}, input, gradient, {}, 1);
      move_to({}, linear);
      CAPTURE(name_of(type));
      CHECK(largest_difference(by_libtorch(program, input, outputs), forward) < 2e-5);
      CHECK(largest_difference(input_gradient(program, {}, input, gradient, {}, 1), backward) <
            2e-5);
    }
  }
}

}  // namespace
}  // namespace floret::test
