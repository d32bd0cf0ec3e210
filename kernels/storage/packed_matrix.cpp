#include "kernels/storage/packed_matrix.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "kernels/storage/quantizer.hpp"
#include "runtime/base/elements.hpp"

namespace floret {
namespace {

/// Calls `action(offset, done, width)` for each panel's share of a range of columns: where the
/// share begins in the matrix, and how many of the range's columns lie before it and in it.
template <class Action>
void for_each_share(int inputs, int first, int count, Action action) {
  for (int done = 0; done < count;) {
    const int lane = (first + done) % panel_width;
    const int width = std::min(panel_width - lane, count - done);
    action(static_cast<std::size_t>(first + done - lane) * inputs + lane, done, width);
    done += width;
  }
}

/// A square of 16-bit elements this wide is transposed in registers, on any processor.
constexpr std::size_t square = 8;
using SquareRow = std::uint16_t __attribute__((vector_size(square * sizeof(std::uint16_t))));

/// Three perfect shuffles of its rows transpose it. Strides count bytes.
void transpose_square(const std::byte* from, std::size_t from_stride, std::byte* to,
                      std::size_t to_stride) {
  std::array<SquareRow, square> rows{};
  for (std::size_t i = 0; i < square; ++i) {
    std::memcpy(&rows[i], from + i * from_stride, sizeof(SquareRow));
  }
  for (int shuffle = 0; shuffle < 3; ++shuffle) {
    const std::array<SquareRow, square> before = rows;
    for (std::size_t i = 0; i < square / 2; ++i) {
      const SquareRow a = before[i];
      const SquareRow b = before[i + square / 2];
      rows[2 * i] = __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
      rows[2 * i + 1] = __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
    }
  }
  for (std::size_t i = 0; i < square; ++i) {
    std::memcpy(to + i * to_stride, &rows[i], sizeof(SquareRow));
  }
}

/// A whole panel, from columns whose 16-bit elements lie together and keep their type.
void transpose_panel(const std::byte* columns, std::size_t column_bytes, std::size_t inputs,
                     std::byte* panel) {
  constexpr std::size_t element = sizeof(std::uint16_t);
  for (std::size_t input = 0; input < inputs; input += square) {
    for (std::size_t lane = 0; lane < panel_width; lane += square) {
      transpose_square(columns + lane * column_bytes + input * element, column_bytes,
                       panel + (input * panel_width + lane) * element, panel_width * element);
    }
  }
}

template <class From, class To>
bool pack_share(PackedMatrix::Source source, int first, int width, std::size_t inputs, To* out) {
  if constexpr (std::is_same_v<From, To> && sizeof(To) == sizeof(std::uint16_t)) {
    if (width == panel_width && source.input_stride == 1 && inputs % square == 0) {
      const std::size_t column_bytes = source.column_stride * sizeof(From);
      transpose_panel(source.elements + first * column_bytes, column_bytes, inputs,
                      reinterpret_cast<std::byte*>(out));
      return true;
    }
  }
  // Transposing a short run of inputs at a time keeps both sides in the first-level cache.
  constexpr std::size_t run = 128;
  bool overflowed = false;
  for (std::size_t begin = 0; begin < inputs; begin += run) {
    const std::size_t end = std::min(begin + run, inputs);
    for (int lane = 0; lane < width; ++lane) {
      const std::size_t column = (first + lane) * source.column_stride;
      for (std::size_t input = begin; input < end; ++input) {
        const auto from =
            read_unaligned<From>(source.elements, column + input * source.input_stride);
        To& to = out[input * panel_width + lane];
        if constexpr (std::is_same_v<From, To>) {
          to = from;
        } else {
          const To rounded = narrow<To>(widen(from));
          if (std::fabs(widen(from)) > Float16::largest && std::isfinite(widen(from))) {
            overflowed |= std::isinf(widen(rounded));
          }
          to = rounded;
        }
      }
    }
  }
  return !overflowed;
}

/// Calls `action` with a null pointer to the groups of a quantized type.
template <class Action>
auto with_group(WeightType type, Action action) {
  return type == WeightType::int8 ? action(static_cast<Int8Group*>(nullptr))
                                  : action(static_cast<Int4Group*>(nullptr));
}

/// The first group of the panel that holds a column.
template <class Group>
Group* groups_of(const PackedMatrix& matrix, int column) {
  return reinterpret_cast<Group*>(&matrix.bytes()[column / panel_width * matrix.panel_bytes()]);
}

template <class From, class Group>
bool quantize_column(const PackedMatrix::Source& source, int column, int inputs, int lane,
                     Group* groups) {
  for (int begin = 0; begin < inputs; begin += Group::depth) {
    GroupWeights<Group> weights{};
    const std::size_t first = column * source.column_stride + begin * source.input_stride;
    for (int i = 0; i < std::min(Group::depth, inputs - begin); ++i) {
      weights[i] = widen(read_unaligned<From>(source.elements, first + i * source.input_stride));
    }
    if (!quantize(weights, lane, *groups++)) return false;
  }
  return true;
}

template <class Element>
void widen_rows(const Element* __restrict from, int rows, int width, Rows out) {
  for (int row = 0; row < rows; ++row, from += panel_width) {
    float* __restrict const to = out[row];
    // Nearly every panel is whole, and a constant width needs no loop.
    if (width == panel_width) {
      for (int i = 0; i < panel_width; ++i) to[i] = widen(from[i]);
    } else {
      for (int i = 0; i < width; ++i) to[i] = widen(from[i]);
    }
  }
}

/// `width` columns of one panel, from `lane` on.
template <class Group>
void unpack_lanes(const Group* groups, int inputs, int lane, int width, Rows out) {
  for (int input = 0; input < inputs; ++input) {
    const Group& group = groups[input / Group::depth];
    for (int i = 0; i < width; ++i)
      out[input][i] = weight_of(group, input % Group::depth, lane + i);
  }
}

}  // namespace

std::size_t PackedMatrix::bytes_for(WeightType type, int inputs, int outputs) {
  if (const auto element = element_of(type)) {
    return size_of(*element) * inputs * round_up(outputs, panel_width);
  }
  return with_group(type, [&]<class Group>(Group*) {
    return sizeof(Group) * divide_up(inputs, Group::depth) * divide_up(outputs, panel_width);
  });
}

PackedMatrix::PackedMatrix(WeightType type, int inputs, int outputs,
                           std::shared_ptr<std::byte> memory)
    : type_(type), inputs_(inputs), outputs_(outputs), memory_(std::move(memory)) {}

const std::byte* PackedMatrix::panel(int index, int input) const {
  return memory_.get() + index * panel_bytes() + bytes_for(type_, input, panel_width);
}

bool PackedMatrix::pack(int first, int count, const Source& source) {
  bool fits = true;
  with_element(source.dtype, [&]<class From>(From) {
    if (const auto element = element_of(type_)) {
      with_element(*element, [&]<class To>(To) {
        auto* const elements = reinterpret_cast<To*>(memory_.get());
        for_each_share(inputs_, first, count, [&](std::size_t offset, int done, int width) {
          fits &= pack_share<From>(source, done, width, inputs_, elements + offset);
        });
      });
      return;
    }
    with_group(type_, [&]<class Group>(Group*) {
      for (int column = first; column < first + count; ++column) {
        fits &= quantize_column<From>(source, column - first, inputs_, column % panel_width,
                                      groups_of<Group>(*this, column));
      }
    });
  });
  return fits;
}

void PackedMatrix::unpack(int first, int count, Rows out) const {
  if (const auto element = element_of(type_)) {
    with_element(*element, [&]<class Element>(Element) {
      const auto* const elements = reinterpret_cast<const Element*>(memory_.get());
      // A few rows at a time are written from end to end, which the processor can foresee.
      constexpr int band = 16;
      for (int begin = 0; begin < inputs_; begin += band) {
        for_each_share(inputs_, first, count, [&](std::size_t offset, int done, int width) {
          const Element* const from = elements + offset + std::ptrdiff_t{begin} * panel_width;
          widen_rows(from, std::min(band, inputs_ - begin), width, out.from(begin, done));
        });
      }
    });
    return;
  }
  with_group(type_, [&]<class Group>(Group*) {
    for_each_share(inputs_, first, count, [&](std::size_t, int done, int width) {
      unpack_lanes(groups_of<Group>(*this, first + done), inputs_, (first + done) % panel_width,
                   width, out.from(0, done));
    });
  });
}

}  // namespace floret
