#include "kernels/ops/tuned_attention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "runtime/base/elements.hpp"

namespace floret {
namespace {

/// About how many queries share one reading of the pages.
constexpr int tile_queries = 24;
/// Keys are weighed in spans, cut by absolute position, and the spans' results are merged in order.
/// So it changes no bit whether one thread takes all the spans of a query, or several share them.
constexpr int span_tokens = 8 * page_tokens;
/// Bounds the scratch that sharing takes.
constexpr int most_partial_rows = 1 << 16;

/// What some keys contribute to each query of a tile.
struct Partial {
  Partial(Scratch& scratch, int rows, int head_size)
      : sums(scratch.take(rows, head_size)),
        weights(reinterpret_cast<Softmax*>(scratch.take(1, 2 * rows).data)) {}

  Rows sums;
  Softmax* weights;
};

/// One thread's rows, one for each query of a tile.
struct Workspace {
  Workspace(Scratch& scratch, int rows, int head_size)
      : queries(scratch.take(rows, head_size)),
        scores(scratch.take(rows, span_tokens)),
        whole(scratch, rows, head_size),
        latest(scratch, rows, head_size) {}

  Rows queries;
  Rows scores;
  Partial whole;
  Partial latest;
};

float round_coarsely(float value) { return widen(narrow<BFloat16>(value)); }

/// The queries of a few consecutive tokens that share one KV head, token by token. They lie in one
/// span, and their windows begin in one page.
/// A query's sums run over its own keys in order of position, whichever tile it is in.
class Tile {
public:
  Tile(const Attention& attention, const KvStore& cache, const Segment& tokens, int kv_head,
       const InstructionSet& simd)
      : attention_(attention),
        cache_(cache),
        tokens_(tokens),
        simd_(simd),
        multiply_(simd.multiplier(weight_type_of(cache.layout().dtype)).multiply),
        kv_head_(kv_head),
        group_(attention.heads / attention.kv_heads),
        rows_(tokens.count * group_),
        first_key_(attention.first_key(tokens.position) / page_tokens * page_tokens) {}

  int spans() const { return tokens_.position / span_tokens - first_key_ / span_tokens + 1; }

  void gather(Rows queries, const Workspace& space) const {
    for (int row = 0; row < rows_; ++row) {
      std::copy_n(place(queries, row), attention_.head_size, space.queries[row]);
    }
  }

  void weigh_span(int span, const Workspace& space, const Partial& result) const {
    const int span_start = (first_key_ / span_tokens + span) * span_tokens;
    const int begin = begin_of(span_start);
    const int end = std::min(span_start + span_tokens, tokens_.position + tokens_.count);
    score_keys(begin, end, space);
    for (int row = 0; row < rows_; ++row) {
      result.weights[row] = weigh_keys(row, begin, end, space.scores[row]);
    }
    // No row may touch a later value, even with a weight of zero: it could be a stale NaN.
    const int seen_by_all = std::min(end, tokens_.position / page_tokens * page_tokens);
    add_values(space.scores, rows_, begin, seen_by_all, result.sums);
    for (int token = 0; token < tokens_.count; ++token) {
      const int row = token * group_;
      add_values(space.scores.from(row), group_, seen_by_all,
                 std::min(end, tokens_.position + token + 1), result.sums.from(row));
    }
  }

  void merge(const Partial& later, const Partial& whole) const {
    for (int row = 0; row < rows_; ++row) {
      Softmax& ours = whole.weights[row];
      const Softmax& theirs = later.weights[row];
      const float peak = std::max(ours.peak, theirs.peak);
      const auto blend = [old = std::exp(ours.peak - peak), fresh = std::exp(theirs.peak - peak)](
                             float a, float b) { return a * old + b * fresh; };
      float* const sums = whole.sums[row];
      std::transform(sums, sums + attention_.head_size, later.sums[row], sums, blend);
      ours = {peak, blend(ours.total, theirs.total)};
    }
  }

  void write(const Partial& whole, Rows output) const {
    for (int row = 0; row < rows_; ++row) {
      std::transform(whole.sums[row], whole.sums[row] + attention_.head_size, place(output, row),
                     [scale = 1 / whole.weights[row].total](float sum) { return sum * scale; });
    }
  }

private:
  int head(int row) const { return kv_head_ * group_ + row % group_; }
  PageId page(int position) const { return (*tokens_.pages)[position / page_tokens]; }

  /// The first key that is scored in the span of `position`.
  int begin_of(int position) const {
    return std::max(position / span_tokens * span_tokens, first_key_);
  }

  Softmax weigh_keys(int row, int begin, int end, float* scores) const {
    const int position = tokens_.position + row / group_;
    const int count = std::min(end, position + 1) - begin;
    float slope = attention_.slopes.empty() ? 0 : attention_.slopes[head(row)];
    if (attention_.has_coarse_slopes) {
      const float coarse = round_coarsely(std::exchange(slope, 0));
      for (int i = 0; i < count; ++i) {
        scores[i] += round_coarsely(coarse * round_coarsely(static_cast<float>(begin + i)));
      }
    }
    std::fill_n(scores, attention_.first_key(position) - begin,
                -std::numeric_limits<float>::infinity());
    return simd_.exponentiate(scores, count, attention_.scale, slope, position - begin);
  }

  float* place(Rows batch, int row) const {
    const int column = head(row) * attention_.head_size;
    return batch[tokens_.first_token + row / group_] + column;
  }

  /// Scores whole panels of keys. Those past a query's position are never read.
  void score_keys(int begin, int end, const Workspace& space) const {
    Product product{.input = space.queries,
                    .rows = rows_,
                    .depth = attention_.head_size,
                    .panel_stride = cache_.layout().key_panel_bytes()};
    for (int position = begin; position < end; position += page_tokens) {
      const int next = position + page_tokens;
      product.panels = cache_.keys(page(position), kv_head_);
      product.panel_count = divide_up(std::min(next, end) - position, panel_width);
      // Pages lie anywhere, so the processor cannot guess what is read next.
      product.prefetch =
          (next < end ? cache_.keys(page(next), kv_head_) : cache_.values(page(begin), kv_head_)) -
          product.panels;
      product.output = space.scores.from(0, position - begin);
      multiply_(product);
    }
  }

  /// Adds the weighted values of positions [begin, end) to some rows' sums, a page at a time.
  void add_values(Rows scores, int rows, int begin, int end, Rows sums) const {
    const KvLayout& layout = cache_.layout();
    Product product{.rows = rows,
                    .panel_stride = layout.value_panel_bytes(),
                    .panel_count = layout.value_panels(),
                    .start_stride = sums.stride,
                    .output = sums};
    for (int position = begin; position < end; position += page_tokens) {
      const int next = std::min(position + page_tokens, tokens_.position);
      product.input = scores.from(0, position - begin_of(position));
      product.depth = std::min(page_tokens, end - position);
      product.panels = cache_.values(page(position), kv_head_);
      product.prefetch = (next % span_tokens == 0 ? cache_.keys(page(next), kv_head_)
                                                  : cache_.values(page(next), kv_head_)) -
                         product.panels;
      product.start = position == begin_of(position) ? nullptr : sums.data;
      multiply_(product);
    }
  }

  const Attention& attention_;
  const KvStore& cache_;
  Segment tokens_;
  const InstructionSet& simd_;
  void (*multiply_)(const Product&);
  int kv_head_;
  int group_;
  int rows_;
  int first_key_;
};

/// The costliest come first, so that the threads finish together.
std::vector<Segment> cut_into_pieces(std::span<const Segment> segments, int tokens,
                                     const Attention& attention) {
  std::vector<Segment> pieces;
  for (const Segment& segment : segments) {
    for (int done = 0; done < segment.count; done += pieces.back().count) {
      const int position = segment.position + done;
      int count = std::min({tokens, segment.count - done, span_tokens - position % span_tokens});
      const auto first_page = [&](int token) {
        return attention.first_key(position + token) / page_tokens;
      };
      while (first_page(count - 1) != first_page(0)) --count;
      pieces.push_back({segment.first_token + done, position, count, segment.pages});
    }
  }
  std::ranges::sort(pieces, std::greater{}, &Segment::position);
  return pieces;
}

}  // namespace

void attend_to_pages(const Attention& attention, std::span<const Segment> segments,
                     const KvStore& cache, Rows queries, Rows output, const InstructionSet& simd,
                     ThreadPool& pool, Scratch& scratch) {
  const int group = attention.heads / attention.kv_heads;
  const std::vector<Segment> pieces =
      cut_into_pieces(segments, divide_up(tile_queries, group), attention);
  if (pieces.empty()) return;
  const int rows = group * std::ranges::max(pieces, {}, &Segment::count).count;
  std::vector<Workspace> spaces;
  spaces.reserve(pool.threads());
  for (int i = 0; i < pool.threads(); ++i) spaces.emplace_back(scratch, rows, attention.head_size);

  // One head's tiles follow each other, while its pages are in the processor's cache.
  const auto per_head = static_cast<int>(pieces.size());
  const int tiles = attention.kv_heads * per_head;
  const auto tile_at = [&](int index) {
    return Tile(attention, cache, pieces[index % per_head], index / per_head, simd);
  };

  int spans = 0;
  for (int i = 0; i < per_head; ++i) spans = std::max(spans, tile_at(i).spans());
  const bool has_work_for_all = tiles >= 4 * (pool.threads() - 1);
  if (has_work_for_all || spans <= 2 || std::int64_t{tiles} * spans * rows > most_partial_rows) {
    pool.run(tiles, [&](int task, int thread) {
      const Tile tile = tile_at(task);
      const Workspace& space = spaces[thread];
      tile.gather(queries, space);
      tile.weigh_span(0, space, space.whole);
      for (int span = 1; span < tile.spans(); ++span) {
        tile.weigh_span(span, space, space.latest);
        tile.merge(space.latest, space.whole);
      }
      tile.write(space.whole, output);
    });
    return;
  }

  // The tiles are too few to keep the threads busy, so each span is a task.
  std::vector<Partial> partials;
  partials.reserve(static_cast<std::size_t>(tiles) * spans);
  for (int i = 0; i < tiles * spans; ++i) partials.emplace_back(scratch, rows, attention.head_size);
  pool.run(tiles * spans, [&](int task, int thread) {
    const Tile tile = tile_at(task / spans);
    if (task % spans >= tile.spans()) return;
    tile.gather(queries, spaces[thread]);
    tile.weigh_span(task % spans, spaces[thread], partials[task]);
  });
  pool.run(tiles, [&](int task, int) {
    const Tile tile = tile_at(task);
    const int first = task * spans;
    for (int span = 1; span < tile.spans(); ++span) {
      tile.merge(partials[first + span], partials[first]);
    }
    tile.write(partials[first], output);
  });
}

}  // namespace floret
