// Whole convolutions and matrix products: the sums of their formulas, taken in an order that the cache can follow.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "reference/formula.h"
#include "reference/parallel.h"

namespace kiln::reference {
namespace {

constexpr int64_t tile_rows = 4;
constexpr int64_t tile = 8;  ///< Columns.
constexpr int64_t panel = 4 * tile;

/// `count` products of a dense [rows, depth] and a [depth, columns] whose columns are gathered as they are needed.
struct Products {
  int64_t count, rows, depth, columns;
  std::function<const double*(int64_t product)> left;
  /// Writes element k of a column to `to[k * tile]`.
  std::function<void(int64_t product, int64_t column, double* to)> gather;
};

using TileRows = std::array<const double*, tile_rows>;
using TileSums = std::array<std::array<double, tile>, tile_rows>;

[[gnu::always_inline]] inline TileSums sums_of(const TileRows& rows, const double* columns, int64_t depth) {
  TileSums sums{};
  for (int64_t k = 0; k < depth; ++k, columns += tile) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < tile_rows; ++i) {
#pragma GCC unroll 8
      for (int64_t j = 0; j < tile; ++j) sums[i][j] += rows[i][k] * columns[j];
    }
  }
  return sums;
}

#ifdef __x86_64__
/// Without FMA, so that every processor gives the same bits.
[[gnu::target("avx2")]] TileSums wide_sums_of(const TileRows& rows, const double* columns, int64_t depth) {
  return sums_of(rows, columns, depth);
}
#endif

TileSums tile_of(const TileRows& rows, const double* columns, int64_t depth) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return wide_sums_of(rows, columns, depth);
#endif
  return sums_of(rows, columns, depth);
}

Tensor multiply(const Products& p, const Ints& shape) {
  Tensor result(DType::f64, shape);
  double* const y = result.mutable_values<double>().data();
  const int64_t panels = (p.columns + panel - 1) / panel;
  in_parallel(p.count * panels, std::max(p.rows, tile) * p.depth * panel / tile, [&](int64_t first, int64_t end) {
    std::vector<double> gathered(panel * p.depth);
    for (int64_t item = first; item < end; ++item) {
      const int64_t product = item / panels;
      const int64_t start = item % panels * panel;
      const int64_t width = std::min(panel, p.columns - start);
      for (int64_t j = 0; j < width; ++j) p.gather(product, start + j, &gathered[j / tile * tile * p.depth + j % tile]);
      const double* const left = p.left(product);
      for (int64_t row = 0; row < p.rows; row += tile_rows) {
        TileRows rows{};
        for (int64_t i = 0; i < tile_rows; ++i) rows[i] = left + std::min(row + i, p.rows - 1) * p.depth;
        for (int64_t j = 0; j < width; j += tile) {
          const TileSums sums = tile_of(rows, &gathered[j * p.depth], p.depth);
          for (int64_t i = 0; i < std::min(tile_rows, p.rows - row); ++i) {
            double* const to = y + (product * p.rows + row + i) * p.columns + start + j;
            std::copy_n(sums[i].begin(), std::min(tile, width - j), to);
          }
        }
      }
    }
  });
  return result;
}

Tensor dense_doubles(const Strided& view) {
  Tensor dense(DType::f64, view.shape);
  copy_elements(view, dense.strided());
  return dense;
}

/// The offset of matrix number `product`, counted along the result's batch axes.
int64_t matrix_offset(const Operand& x, const Ints& shape, int64_t product) {
  int64_t offset = 0;
  for (size_t axis = shape.size() - 2; axis-- > 0; product /= shape[axis]) {
    offset += product % shape[axis] * x.stride(axis);
  }
  return offset;
}

Tensor whole_matmul(const Strided& left, const Operand& b, const Ints& shape) {
  const Tensor dense = dense_doubles(left);
  const Operand a(dense.strided());
  const size_t last = shape.size() - 1;
  const int64_t depth = a.size(last);
  const auto gather = [&](int64_t product, int64_t column, double* to) {
    const int64_t start = matrix_offset(b, shape, product) + column * b.stride(last);
    for (int64_t k = 0; k < depth; ++k) to[k * tile] = b.real(start + k * b.stride(last - 1));
  };
  const auto matrix = [&](int64_t product) { return &dense.values<double>()[matrix_offset(a, shape, product)]; };
  return multiply(
      {element_count(shape) / shape[last] / shape[last - 1], shape[last - 1], depth, shape[last], matrix, gather},
      shape);
}

std::optional<Tensor> whole_conv(const Conv& op, const Operand& x, const Strided& weights, const Ints& shape,
                                 const Bindings& sizes) {
  const Tensor dense = dense_doubles(weights);
  const std::span<const double> w = dense.values<double>();
  // Padding is multiplied here, and 0 times infinity is not 0.
  if (!std::ranges::all_of(w, [](double weight) { return std::isfinite(weight); })) return std::nullopt;
  const Window& window = op.window;
  const Ints before = kiln::evaluate(window.before, sizes);
  const Ints positions(shape.begin() + 2, shape.end());
  const int64_t channels = weights.shape[1];
  const int64_t taps = element_count(window.size);
  const int64_t filters = shape[1] / op.groups;
  const auto gather = [&](int64_t product, int64_t column, double* to) {
    const int64_t image = product / op.groups * x.stride(0) + product % op.groups * channels * x.stride(1);
    std::array<int64_t, most_axes> corner{}, tap{};
    for (size_t axis = positions.size(); axis-- > 0; column /= positions[axis]) {
      corner[axis] = column % positions[axis] * window.stride[axis] - before[axis];
    }
    for (int64_t t = 0; t < taps; ++t) {
      int64_t from = image;
      bool inside = true;
      for (size_t axis = 0; axis < positions.size(); ++axis) {
        const int64_t at = corner[axis] + tap[axis] * window.dilation[axis];
        inside = inside && at >= 0 && at < x.size(axis + 2);
        from += at * x.stride(axis + 2);
      }
      for (int64_t c = 0; c < channels; ++c) to[(c * taps + t) * tile] = inside ? x.real(from + c * x.stride(1)) : 0;
      for (size_t axis = positions.size(); axis-- > 0; tap[axis] = 0) {
        if (++tap[axis] < window.size[axis]) break;
      }
    }
  };
  const auto filters_of = [&](int64_t product) { return &w[product % op.groups * filters * channels * taps]; };
  return multiply({shape[0] * op.groups, filters, channels * taps, element_count(positions), filters_of, gather},
                  shape);
}

}  // namespace

std::optional<Tensor> whole_product(const Op& op, const std::vector<Strided>& in, const Ints& shape,
                                    const Bindings& sizes) {
  const auto* conv = std::get_if<Conv>(&op);
  if (conv == nullptr && !std::holds_alternative<MatMul>(op)) return std::nullopt;
  if (element_count(shape) == 0 || element_count(in[1].shape) == 0) return std::nullopt;
  if (are_byte_factors(in[0].dtype, in[1].dtype)) {
    const Tensor left = dense_doubles(in[0]);
    const std::optional<Tensor> sums = whole_product(op, {left.strided(), in[1]}, shape, sizes);
    return sums ? std::optional(sums->converted(DType::i64).converted(DType::i32)) : std::nullopt;
  }
  if (!is_floating(in[0].dtype)) return std::nullopt;
  if (conv == nullptr) return whole_matmul(in[0], Operand(in[1]), shape);
  if (size_of(in[0].dtype) > 2) return whole_conv(*conv, Operand(in[0]), in[1], shape, sizes);
  const Tensor widened = dense_doubles(in[0]);  // Once, rather than for each tap.
  return whole_conv(*conv, Operand(widened.strided()), in[1], shape, sizes);
}

}  // namespace kiln::reference
