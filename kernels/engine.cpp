#include "kernels/engine.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "kernels/families/family.hpp"
#include "kernels/ops/form.hpp"
#include "kernels/threads/thread_pool.hpp"
#include "runtime/base/error.hpp"

namespace floret {
namespace {

/// Stateless passes take whole rows, up to about this many pages of them at a time.
constexpr int group_pages = 32;

/// A pass goes in slices, which bounds its scratch and changes no result. Even the shortest slice
/// has enough tokens to hide the reading of the weights.
int slice_tokens(int tokens, int width) {
  const int most = std::clamp((1 << 19) / width, 48, 256);
  return divide_up(tokens, divide_up(tokens, most));
}

Program program_of(const Block& block) {
  return [&block](Ops& ops, Value x) { return block.run(ops, x); };
}

/// The tokens [begin, end) of some rows, as the pass's `block`th block sees them.
std::vector<Segment> segments_of(std::span<const CachedRow> rows, int begin, int end,
                                 std::size_t block) {
  std::vector<Segment> segments;
  int start = 0;
  for (const CachedRow& row : rows) {
    const int from = std::max(begin, start);
    const int to = std::min(end, start + row.count);
    if (from < to) {
      segments.push_back(
          {from - begin, row.position + from - start, to - from, &row.tables[block]});
    }
    start += row.count;
  }
  return segments;
}

/// Consecutive whole sequences, with page tables that count from zero.
struct Group {
  int begin = 0;
  int end = 0;
  int pages = 0;
  std::vector<CachedRow> rows;
};

std::vector<Group> group_rows(std::span<const int> lengths) {
  std::vector<Group> groups;
  int token = 0;
  for (const int length : lengths) {
    const int pages = divide_up(length, page_tokens);
    if (groups.empty() || groups.back().pages + pages > group_pages) groups.push_back({token});
    Group& group = groups.back();
    PageTable table(pages);
    std::iota(table.begin(), table.end(), group.pages);
    group.rows.push_back({0, length, {std::move(table)}});
    group.pages += pages;
    group.end = token += length;
  }
  return groups;
}

}  // namespace

struct Engine::State {
  State(const Model& model, std::size_t pages)
      : shape(model.shape()),
        threads(model.options().threads),
        cache({model.cache_type(), shape.kv_heads, shape.head_size}, pages),
        pool(model.options().kernels == Kernels::tuned ? threads : 1),
        form(model.options().kernels == Kernels::tuned ? make_tuned_form(pool)
                                                       : make_torch_form(threads)) {}

  void check_loaded_for(const ModelShape& other) const {
    const auto sizes = [](const ModelShape& s) {
      return std::tie(s.hidden_size, s.vocab_size, s.context_length, s.kv_heads, s.head_size);
    };
    if (sizes(other) != sizes(shape)) refuse("these weights belong to another model");
  }

  void check_blocks(Blocks blocks) const {
    for (const auto& block : blocks) {
      if (!block) refuse("a block of this pass is not loaded");
      check_loaded_for(block->shape);
    }
  }

  void check_positions(int position, std::int64_t count) const {
    if (count < 1) refuse("a row has {} tokens, but needs at least 1", count);
    if (position < 0 || position + count > shape.context_length) {
      refuse("{} tokens from position {} do not fit the model's context of {}", count, position,
             shape.context_length);
    }
  }

  void check_hidden(const Tensor& hidden, std::int64_t tokens) const {
    const Shape wanted{tokens, shape.hidden_size};
    if (hidden.dtype() != DType::f32 || hidden.shape() != wanted) {
      refuse("the activations are {} {}, but must be f32 {}", name_of(hidden.dtype()),
             to_string(hidden.shape()), to_string(wanted));
    }
  }

  void check_lengths(const Tensor& hidden, std::span<const int> lengths) const {
    for (const int length : lengths) check_positions(0, length);
    check_hidden(hidden, std::accumulate(lengths.begin(), lengths.end(), std::int64_t{0}));
  }

  void check_row(const CachedRow& row, std::size_t blocks) const {
    check_positions(row.position, row.count);
    if (row.tables.size() != blocks) {
      refuse("a row has {} page tables, but the pass has {} blocks", row.tables.size(), blocks);
    }
    const int needed = divide_up(row.position + row.count, page_tokens);
    for (const PageTable& table : row.tables) {
      if (std::ssize(table) < needed) {
        refuse("a row has {} pages, but {} positions need {}", table.size(),
               row.position + row.count, needed);
      }
      for (int i = 0; i < needed; ++i) cache.check(table[i]);
    }
  }

  void run_in_place(Blocks blocks, const Tensor& hidden, std::span<const CachedRow> rows,
                    KvStore& store) const {
    for_each_slice(hidden, shape.hidden_size, [&](int begin, int end) {
      const Tensor slice = hidden.slice(begin, end);
      for (std::size_t i = 0; i < blocks.size(); ++i) {
        form->run(program_of(*blocks[i]), {segments_of(rows, begin, end, i), &store}, slice, slice);
      }
    });
  }

  /// For a program without attention or rotary, whose tokens are independent.
  Tensor map_tokens(const Program& program, const Tensor& input, int width) {
    const ThreadPool::Pass pass(pool);
    Tensor output(DType::f32, {input.size(0), width});
    for_each_slice(input, width, [&](int begin, int end) {
      form->run(program, {}, input.slice(begin, end), output.slice(begin, end));
    });
    return output;
  }

  template <class Action>
  static void for_each_slice(const Tensor& tensor, int width, Action action) {
    const auto tokens = static_cast<int>(tensor.size(0));
    if (tokens == 0) return;
    const int step = slice_tokens(tokens, width);
    for (int begin = 0; begin < tokens; begin += step)
      action(begin, std::min(tokens, begin + step));
  }

  ModelShape shape;
  int threads;
  KvStore cache;
  ThreadPool pool;
  std::unique_ptr<Form> form;
};

Engine::Engine(const Model& model, std::size_t cache_pages)
    : state_(std::make_unique<State>(model, cache_pages)) {}
Engine::Engine(Engine&& other) noexcept = default;
Engine& Engine::operator=(Engine&& other) noexcept = default;
Engine::~Engine() = default;

Tensor Engine::step(Blocks blocks, const Tensor& hidden, std::span<const CachedRow> rows) {
  state_->check_blocks(blocks);
  std::int64_t tokens = 0;
  for (const CachedRow& row : rows) {
    state_->check_row(row, blocks.size());
    tokens += row.count;
  }
  state_->check_hidden(hidden, tokens);

  const ThreadPool::Pass pass(state_->pool);
  Tensor output = hidden.clone();
  state_->run_in_place(blocks, output, rows, state_->cache);
  return output;
}

Tensor Engine::forward(Blocks blocks, const Tensor& hidden, std::span<const int> lengths) {
  state_->check_blocks(blocks);
  state_->check_lengths(hidden, lengths);

  const ThreadPool::Pass pass(state_->pool);
  Tensor output = hidden.clone();
  for (const Group& group : group_rows(lengths)) {
    // It is step() over pages of its own, which one block after another overwrites.
    KvStore pages(state_->cache.layout(), group.pages);
    const Tensor tokens = output.slice(group.begin, group.end);
    for (const auto& block : blocks) state_->run_in_place({&block, 1}, tokens, group.rows, pages);
  }
  return output;
}

Tensor Engine::backward(const Block& block, const Tensor& hidden, const Tensor& output_gradient,
                        std::span<const int> lengths) {
  state_->check_loaded_for(block.shape);
  state_->check_lengths(hidden, lengths);
  state_->check_lengths(output_gradient, lengths);

  Tensor gradient(DType::f32, hidden.shape());
  for (const Group& group : group_rows(lengths)) {
    const auto share = [&](const Tensor& whole) { return whole.slice(group.begin, group.end); };
    const Batch batch{segments_of(group.rows, 0, group.end - group.begin, 0)};
    const Tensor part = input_gradient(program_of(block), batch, share(hidden),
                                       share(output_gradient), state_->threads);
    std::ranges::copy(part.floats(), share(gradient).floats().begin());
  }
  return gradient;
}

void Engine::copy_page(PageId from, PageId to) { state_->cache.copy(from, to); }

void Engine::release_pages(std::span<const PageId> pages) {
  for (const PageId page : pages) state_->cache.release(page);
}

Tensor Engine::embed(const Ends& ends, std::span<const TokenId> ids, int position) {
  const ModelShape& shape = state_->shape;
  state_->check_loaded_for(ends.shape);
  state_->check_positions(position, std::ssize(ids));

  Tensor hidden(DType::f32, {std::ssize(ids), shape.hidden_size});
  std::vector<float> learned(ends.positions ? shape.hidden_size : 0);
  float* row = hidden.floats().data();
  for (const TokenId id : ids) {
    if (id < 0 || id >= shape.vocab_size) {
      refuse("token id {} is outside the model's vocabulary of {}", id, shape.vocab_size);
    }
    ends.tokens.embed(id, row);
    if (ends.positions) ends.positions->unpack(position++, 1, {learned.data(), 1});
    for (std::size_t i = 0; i < learned.size(); ++i) row[i] += learned[i];
    row += shape.hidden_size;
  }
  if (!ends.embedding_norm) return hidden;
  const Norm& norm = *ends.embedding_norm;
  return state_->map_tokens([&](Ops& ops, Value x) { return ops.norm(x, norm); }, hidden,
                            shape.hidden_size);
}

Tensor Engine::logits(const Ends& ends, const Tensor& hidden) {
  state_->check_loaded_for(ends.shape);
  state_->check_hidden(hidden, hidden.shape().empty() ? 1 : hidden.size(0));
  const auto head = [&](Ops& ops, Value x) {
    return ends.head.score(ops, ops.norm(x, ends.final_norm));
  };
  return state_->map_tokens(head, hidden, state_->shape.vocab_size);
}

}  // namespace floret
