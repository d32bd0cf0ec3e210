// Each tuned op against its LibTorch form, on sizes that fill no vector, panel, tile or page.
#include <algorithm>
#include <cmath>
#include <numeric>

#include <doctest/doctest.h>

#include "kernels/ops/form.hpp"
#include "kernels/storage/mapping.hpp"
#include "kernels/threads/thread_pool.hpp"
#include "tests/kernels/harness.hpp"

namespace floret::test {
namespace {

std::vector<float> random_floats(int count, unsigned seed) {
  const Tensor tensor = random_tensor({count}, seed);
  return {tensor.floats().begin(), tensor.floats().end()};
}

Linear random_linear(WeightType type, int inputs, int outputs, bool bias) {
  const Tensor weights =
      random_tensor({outputs, inputs}, 1, 1 / std::sqrt(static_cast<float>(inputs)));
  const std::size_t bytes = PackedMatrix::bytes_for(type, inputs, outputs);
  Linear linear{{type, inputs, outputs, reserve_memory(bytes, PageSize::normal)}};
  REQUIRE(linear.weight.pack(
      0, outputs, {weights.bytes().data(), DType::f32, static_cast<std::size_t>(inputs), 1}));
  if (bias) linear.bias = random_floats(round_up(outputs, panel_width), 2);
  return linear;
}

void check_forms_agree(const Program& program, const Tensor& input, int width,
                       const Batch& batch = {}, float tolerance = 2e-5F) {
  const Tensor reference(DType::f32, {input.size(0), width});
  make_torch_form(1)->run(program, batch, input, reference);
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
  const Batch batch{{{0, 0, 3}, {3, 131000, 2}, {5, 31, 1}}};
  for (const int half : {1, 7, 32}) {
    CAPTURE(half);
    const Rotary rotary{random_floats(half, 1), 1.25F};
    check_forms_agree([&](Ops& ops, Value x) { return ops.rotary(x, rotary); },
                      random_tensor({6, 6L * half}, 2), 6 * half, batch);
  }
}

void check_attention(const Attention& attention, DType cache_type) {
  const int queries = attention.heads * attention.head_size;
  const int keys = attention.kv_heads * attention.head_size;
  const auto attend = [&](Ops& ops, Value x) {
    const auto [q, k, v] = x.split(queries, keys, keys);
    return ops.attention(q, k, v, attention);
  };
  KvStore cache({cache_type, attention.kv_heads, attention.head_size}, 7);
  const PageTable first{5, 0, 3, 6};
  const PageTable second{2, 4};
  const PageTable third{1};
  check_forms_agree(attend, random_tensor({93, queries + 2 * keys}, 1), queries,
                    {{{0, 0, 61, &first}, {61, 0, 32, &second}}, &cache});
  check_forms_agree(attend, random_tensor({42, queries + 2 * keys}, 2), queries,
                    {{{0, 32, 1, &second}, {1, 61, 40, &first}, {41, 0, 1, &third}}, &cache});
}

TEST_CASE("attention over several spans has the same bits, whichever threads take them") {
  const Attention attention{2, 1, 13, 0.3F, {0.02F, 0.001F}};
  const auto attend = [&](Ops& ops, Value x) {
    const auto [q, k, v] = x.split(26, 13, 13);
    return ops.attention(q, k, v, attention);
  };
  KvStore cache({DType::f16, 1, 13}, 25);
  PageTable pages(25);
  std::iota(pages.rbegin(), pages.rend(), 0);
  const Tensor input = random_tensor({790, 52}, 1);
  check_forms_agree(attend, input, 26, {{{0, 0, 790, &pages}}, &cache});

  const auto run = [&](int threads, int begin, int end) {
    ThreadPool pool(threads);
    Tensor output(DType::f32, {end - begin, 26});
    make_tuned_form(pool)->run(attend, {{{0, begin, end - begin, &pages}}, &cache},
                               input.slice(begin, end), output);
    return output;
  };
  const Tensor whole = run(1, 0, 790);
  for (const auto& [begin, end] : {std::pair{255, 257}, {511, 512}, {512, 513}, {763, 775}}) {
    CAPTURE(begin);
    CHECK(same_bits(run(3, begin, end), whole.slice(begin, end)));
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
    }
  }
}

}  // namespace
}  // namespace floret::test
