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

Program program_of(const Norm& norm) {
  return [&norm](Ops& ops, Value x) { return ops.norm(x, norm); };
}

Program head_of(const Ends& ends) { return std::bind_front(&Ends::score, &ends); }

/// The tokens [begin, end) of some rows, as the pass's `block`th block sees them.
TokenBatch batch_of(std::span<const CachedRow> rows, int begin, int end, std::size_t block) {
  TokenBatch batch;
  const PackedAdapter* previous = nullptr;
  int start = 0;
  for (const CachedRow& row : rows) {
    const int from = std::max(begin, start);
    const int to = std::min(end, start + row.count);
    const int position = row.position + from - start;
    start += row.count;
    if (from >= to) continue;
    batch.segments.push_back({from - begin, position, to - from, &row.tables[block]});
    const PackedAdapter* const adapter = row.adapters.empty() ? nullptr : row.adapters[block].get();
    if (adapter && adapter != previous) batch.adapted.push_back({from - begin, 0, adapter});
    if (adapter) batch.adapted.back().count += to - from;
    previous = adapter;
  }
  return batch;
}

/// Consecutive whole sequences, with page tables that count from zero and that all blocks share.
struct Group {
  int begin = 0;
  int end = 0;
  int pages = 0;
  std::vector<CachedRow> rows;
};

std::vector<Group> group_rows(std::span<const int> lengths, std::size_t blocks,
                              const BlockAdapters& adapters) {
  std::vector<Group> groups;
  int token = 0;
  for (const int length : lengths) {
    const int pages = pages_for(length);
    if (groups.empty() || groups.back().pages + pages > group_pages) groups.push_back({token});
    Group& group = groups.back();
    PageTable table(pages);
    std::iota(table.begin(), table.end(), group.pages);
    group.rows.push_back({0, length, std::vector(blocks, table), adapters});
    group.pages += pages;
    group.end = token += length;
  }
  return groups;
}

}  // namespace

struct Engine::State {
  State(const Model& model, std::size_t pages)
      : shape(model.shape()),
        options(model.options()),
        pool(is_tuned() ? options.threads : 1),
        form(is_tuned() ? make_tuned_form(pool) : make_torch_form(options.threads, options.device)),
        cache(form->make_cache({model.cache_type(), shape.kv_heads, shape.head_size}, pages)) {}

  bool is_tuned() const { return options.kernels == Kernels::tuned; }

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

  static void check_adapters(std::size_t adapters, std::size_t blocks) {
    if (adapters != 0 && adapters != blocks) {
      refuse("an adapter has {} parts, but the pass has {} blocks", adapters, blocks);
    }
  }

  /// Returns how many tokens it has.
  std::int64_t check_ends(const Ends& ends, const Tensor& hidden) const {
    check_loaded_for(ends.shape);
    check_hidden(hidden, hidden.shape().empty() ? 1 : hidden.size(0));
    return hidden.size(0);
  }

  void check_row(const CachedRow& row, std::size_t blocks) const {
    check_positions(row.position, row.count);
    check_adapters(row.adapters.size(), blocks);
    if (row.tables.size() != blocks) {
      refuse("a row has {} page tables, but the pass has {} blocks", row.tables.size(), blocks);
    }
    const int needed = pages_for(row.position + row.count);
    for (const PageTable& table : row.tables) {
      if (std::ssize(table) < needed) {
        refuse("a row has {} pages, but {} positions need {}", table.size(),
               row.position + row.count, needed);
      }
      for (int i = 0; i < needed; ++i) cache->check(table[i]);
    }
  }

  /// Through the blocks [first, last) of a pass.
  void run_in_place(Blocks blocks, std::size_t first, std::size_t last, const Tensor& hidden,
                    std::span<const CachedRow> rows, KvCache& pages) const {
    const auto run = [&](int begin, int end) {
      std::vector<Stage> stages;
      stages.reserve(last - first);
      for (std::size_t i = first; i < last; ++i) {
        stages.push_back({program_of(*blocks[i]), batch_of(rows, begin, end, i)});
        stages.back().batch.cache = &pages;
      }
      const Tensor slice = hidden.slice(begin, end);
      form->run(stages, slice, slice);
    };
    // A GPU is best given all the tokens at once.
    if (is_tuned()) {
      for_each_slice(hidden, shape.hidden_size, run);
    } else if (hidden.size(0) > 0) {
      run(0, static_cast<int>(hidden.size(0)));
    }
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
  ComputeOptions options;
  ThreadPool pool;
  std::unique_ptr<Form> form;
  std::unique_ptr<KvCache> cache;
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
  state_->run_in_place(blocks, 0, blocks.size(), output, rows, *state_->cache);
  return output;
}

Tensor Engine::forward(Blocks blocks, const Tensor& hidden, std::span<const int> lengths,
                       const BlockAdapters& adapters) {
  state_->check_blocks(blocks);
  state_->check_lengths(hidden, lengths);
  State::check_adapters(adapters.size(), blocks.size());

  const ThreadPool::Pass pass(state_->pool);
  Tensor output = hidden.clone();
  // It is step() over pages of its own, which one block after another overwrites. So if the tokens
  // go in slices, all must pass a block before any begins the next.
  const std::size_t at_once = state_->is_tuned() ? 1 : blocks.size();
  for (const Group& group : group_rows(lengths, blocks.size(), adapters)) {
    const auto pages = state_->form->make_cache(state_->cache->layout(), group.pages);
    const Tensor tokens = output.slice(group.begin, group.end);
    for (std::size_t i = 0; i < blocks.size(); i += at_once) {
      state_->run_in_place(blocks, i, i + at_once, tokens, group.rows, *pages);
    }
  }
  return output;
}

Tensor Engine::backward(const Block& block, const Tensor& hidden, const Tensor& output_gradient,
                        std::span<const int> lengths, const BlockAdapters& adapter,
                        const Tensor& adapter_gradient) {
  state_->check_loaded_for(block.shape);
  state_->check_lengths(hidden, lengths);
  state_->check_lengths(output_gradient, lengths);
  State::check_adapters(adapter.size(), 1);
  AdapterPart sums;
  if (!adapter.empty() && adapter[0]) sums = {adapter[0]->layout(), adapter_gradient};
  std::ranges::fill(sums.values().floats(), 0.0F);

  std::vector<Tensor> gradients;
  for (const Group& group : group_rows(lengths, 1, adapter)) {
    gradients.push_back(input_gradient(
        program_of(block), batch_of(group.rows, 0, group.end - group.begin, 0),
        hidden.slice(group.begin, group.end), output_gradient.slice(group.begin, group.end), sums,
        state_->options.threads, state_->options.device));
  }
  return Tensor::concatenate(gradients);
}

void Engine::copy_page(PageId from, PageId to) { state_->cache->copy(from, to); }

void Engine::release_pages(std::span<const PageId> pages) {
  for (const PageId page : pages) state_->cache->release(page);
}

Tensor Engine::look_up(const Ends& ends, std::span<const TokenId> ids) {
  state_->check_loaded_for(ends.shape);
  return ends.look_up(ids);
}

Tensor Engine::embed(const Ends& ends, const Tensor& vectors, int position) {
  state_->check_positions(position, state_->check_ends(ends, vectors));
  Tensor hidden = ends.place(vectors, position);
  if (!ends.embedding_norm) return hidden;
  return state_->map_tokens(program_of(*ends.embedding_norm), hidden, state_->shape.hidden_size);
}

Tensor Engine::embed(const Ends& ends, std::span<const TokenId> ids, int position) {
  return embed(ends, look_up(ends, ids), position);
}

Tensor Engine::embed_backward(const Ends& ends, const Tensor& vectors,
                              const Tensor& output_gradient) {
  state_->check_positions(0, state_->check_ends(ends, vectors));
  state_->check_hidden(output_gradient, vectors.size(0));
  if (!ends.embedding_norm) return output_gradient;
  return input_gradient(program_of(*ends.embedding_norm), {}, ends.place(vectors, 0),
                        output_gradient, {}, state_->options.threads);
}

Tensor Engine::logits(const Ends& ends, const Tensor& hidden) {
  state_->check_ends(ends, hidden);
  return state_->map_tokens(head_of(ends), hidden, state_->shape.vocab_size);
}

double Engine::loss(const Ends& ends, const Tensor& hidden, std::span<const TokenId> targets,
                    float weight, const Tensor& gradient) {
  state_->check_loaded_for(ends.shape);
  state_->check_hidden(hidden, std::ssize(targets));
  const bool wants_gradient = !gradient.bytes().empty();
  if (wants_gradient) state_->check_hidden(gradient, std::ssize(targets));
  for (const TokenId id : targets) ends.check_token(id);
  double total = 0;
  // Each slice widens the head's weights twice, so these are as long as slices get.
  State::for_each_slice(hidden, 1, [&](int begin, int end) {
    total += cross_entropy(
        head_of(ends), hidden.slice(begin, end), targets.subspan(begin, end - begin), weight,
        wants_gradient ? gradient.slice(begin, end) : gradient, state_->options.threads);
  });
  return total;
}

}  // namespace floret
