#include "kernels/ops/tuned_attention.hpp"

#include <algorithm>
#include <ranges>

namespace floret {
namespace {

/// About how many queries share one reading of the pages.
constexpr int tile_queries = 24;

/// One thread's rows, one for each query of a tile.
struct Workspace {
  Rows queries;
  Rows scores;
  Rows sums;
  float* totals;
};

/// The queries of a few consecutive tokens that share one KV head, token by token.
/// A query's sums run over its own keys in order of position, whichever tile it is in.
class Tile {
public:
  Tile(const Attention& attention, const KvStore& cache, const Segment& tokens, int kv_head,
       const InstructionSet& simd, const Workspace& space)
      : attention_(attention),
        cache_(cache),
        tokens_(tokens),
        simd_(simd),
        multiply_(simd.multiplier(weight_type_of(cache.layout().dtype)).multiply),
        space_(space),
        kv_head_(kv_head),
        group_(attention.heads / attention.kv_heads),
        rows_(tokens.count * group_) {}

  void attend(Rows queries, Rows output) const {
    for (int row = 0; row < rows_; ++row) {
      std::copy_n(place(queries, row), attention_.head_size, space_.queries[row]);
    }
    score_keys();
    for (int row = 0; row < rows_; ++row) {
      const float slope = attention_.slopes.empty() ? 0 : attention_.slopes[head(row)];
      const int seen = tokens_.position + row / group_ + 1;
      space_.totals[row] = simd_.exponentiate(space_.scores[row], seen, attention_.scale, slope);
    }
    // No row may touch a later value, even with a weight of zero: it could be a stale NaN.
    const int seen_by_all = tokens_.position / page_tokens * page_tokens;
    add_values(0, rows_, 0, seen_by_all);
    for (int token = 0; token < tokens_.count; ++token) {
      add_values(token * group_, group_, seen_by_all, tokens_.position + token + 1);
    }
    for (int row = 0; row < rows_; ++row) {
      std::transform(space_.sums[row], space_.sums[row] + attention_.head_size, place(output, row),
                     [scale = 1 / space_.totals[row]](float sum) { return sum * scale; });
    }
  }

private:
  int head(int row) const { return kv_head_ * group_ + row % group_; }
  PageId page(int position) const { return (*tokens_.pages)[position / page_tokens]; }

  /// Pages lie anywhere, so the processor cannot guess the next one.
  std::ptrdiff_t distance_to_next_page(int position, int end) const {
    const int next = std::min(position + page_tokens, end - 1);
    return cache_.keys(page(next), 0) - cache_.keys(page(position), 0);
  }

  float* place(Rows batch, int row) const {
    const int column = head(row) * attention_.head_size;
    return batch[tokens_.first_token + row / group_] + column;
  }

  /// Scores whole panels of keys. Those past a query's position are never read.
  void score_keys() const {
    const int end = tokens_.position + tokens_.count;
    Product product{.input = space_.queries,
                    .rows = rows_,
                    .depth = attention_.head_size,
                    .panel_stride = cache_.layout().key_panel_bytes()};
    for (int position = 0; position < end; position += page_tokens) {
      product.panels = cache_.keys(page(position), kv_head_);
      product.panel_count = divide_up(std::min(page_tokens, end - position), panel_width);
      product.prefetch = distance_to_next_page(position, end);
      product.output = space_.scores.from(0, position);
      multiply_(product);
    }
  }

  /// Adds the weighted values of positions [begin, end) to some rows' sums, a page at a time.
  void add_values(int first_row, int rows, int begin, int end) const {
    const KvLayout& layout = cache_.layout();
    Product product{.rows = rows,
                    .panel_stride = layout.value_panel_bytes(),
                    .panel_count = layout.value_panels(),
                    .start_stride = space_.sums.stride,
                    .output = space_.sums.from(first_row)};
    for (int position = begin; position < end; position += page_tokens) {
      product.input = space_.scores.from(first_row, position);
      product.depth = std::min(page_tokens, end - position);
      product.panels = cache_.values(page(position), kv_head_);
      product.prefetch = distance_to_next_page(position, end);
      product.start = position == 0 ? nullptr : product.output.data;
      multiply_(product);
    }
  }

  const Attention& attention_;
  const KvStore& cache_;
  const Segment& tokens_;
  const InstructionSet& simd_;
  void (*multiply_)(const Product&);
  const Workspace& space_;
  int kv_head_;
  int group_;
  int rows_;
};

/// The costliest come first, so that the threads finish together.
std::vector<Segment> cut_into_pieces(const Batch& batch, int tokens) {
  std::vector<Segment> pieces;
  for (const Segment& segment : batch.segments) {
    for (int done = 0; done < segment.count; done += tokens) {
      pieces.push_back({segment.first_token + done, segment.position + done,
                        std::min(tokens, segment.count - done), segment.pages});
    }
  }
  std::ranges::sort(pieces, std::greater{}, &Segment::position);
  return pieces;
}

}  // namespace

void attend_to_pages(const Attention& attention, const Batch& batch, Rows queries, Rows output,
                     const InstructionSet& simd, ThreadPool& pool, Scratch& scratch) {
  const int group = attention.heads / attention.kv_heads;
  const std::vector<Segment> pieces = cut_into_pieces(batch, divide_up(tile_queries, group));
  int rows = 0;
  int keys = 0;
  for (const Segment& piece : pieces) {
    rows = std::max(rows, piece.count * group);
    keys = std::max(keys, piece.position + piece.count);
  }
  std::vector<Workspace> spaces(pool.threads());
  for (Workspace& space : spaces) {
    space = {scratch.take(rows, attention.head_size), scratch.take(rows, keys),
             scratch.take(rows, attention.head_size), scratch.take(1, rows).data};
  }
  // One head's tiles follow each other, while its pages are in the processor's cache.
  const auto per_head = static_cast<int>(pieces.size());
  pool.run(attention.kv_heads * per_head, [&](int task, int thread) {
    Tile(attention, *batch.cache, pieces[task % per_head], task / per_head, simd, spaces[thread])
        .attend(queries, output);
  });
}

}  // namespace floret
