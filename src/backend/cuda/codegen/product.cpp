#include "backend/cuda/codegen/product.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backend/cuda/codegen/family.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

Matrix ordered(const View& view, Ints rows, const Ints& columns) {
  const int64_t row_count = std::ssize(rows);
  rows.insert(rows.end(), columns.begin(), columns.end());
  return {with_axes(view, rows), 1, axes_between(0, row_count), axes_between(row_count, std::ssize(rows))};
}

Product of_matmul(const Group& group) {
  const View& a = group.operands[0];
  const View& b = group.operands[1];
  const int64_t last = a.rank() - 1;
  // Matrices that share their right operand are one tall matrix.
  Ints batch = axes_between(0, last - 1);
  if (repeats_along(b, batch)) batch.clear();
  // Only a check may make the sides agree, and packing needs the fixed sizes of the weights.
  const auto agreed = [](const Dim& left, const Dim& right) { return right.is_constant() ? right : left; };
  Product product{.batches = agreed(count_along(a, batch), count_along(b, batch)),
                  .columns = b.shape[last],
                  .depth = agreed(a.shape[last], b.shape[last - 1])};
  product.row_axes = axes_between(0, last);
  product.column_axes = {last};
  product.rows = count_along(a, without(product.row_axes, batch));
  product.channels = product.depth;
  product.left = {a, 0, product.row_axes, {last}};
  batch.push_back(last);
  product.right = ordered(b, batch, {last - 1});
  return product;
}

Product of_convolution(const Group& group, const Window& window, int64_t groups, bool transposed) {
  const View& filters = group.operands[1];
  const int64_t rank = filters.rank();
  Product product{.batches = groups, .column_axes = {1}, .transposed = transposed, .taps = element_count(window.size)};
  product.row_axes = without(axes_between(0, rank), {1});
  product.rows = count_along(group.output, product.row_axes);

  // Splits the first axis of the weights into a group, placed last, and a place in the group.
  View grouped = filters;
  grouped.shape[0] = filters.shape[0].value() / groups;
  grouped.shape.emplace_back(groups);
  grouped.strides.push_back(grouped.shape[0] * filters.strides[0]);
  const int64_t output_axis = transposed ? 1 : 0;
  Ints depth_axes = axes_between(2, rank);
  depth_axes.push_back(1 - output_axis);
  product.right = ordered(grouped, {rank, output_axis}, depth_axes);
  product.columns = grouped.shape[output_axis];
  product.channels = grouped.shape[1 - output_axis];
  product.depth = product.channels * product.taps;
  product.left = {group.operands[0], 0, product.row_axes, {1}};
  if (groups > 1 || !window.is_pointwise()) product.window = &window;
  return product;
}

/// 16 bytes' worth of bytes, and 8 of anything else.
int64_t longest_run_of(const View& view) { return is_byte(view.dtype) ? 16 : 8; }

Matrix with_longest_run(Matrix matrix) {
  matrix.longest_run = longest_run_of(matrix.view);
  return matrix;
}

bool is_padded(const Window& window, int axis) { return window.before[axis] != 0 || window.after[axis] != 0; }

}  // namespace

std::optional<Product> Product::of(const Group& group) {
  if (std::holds_alternative<MatMul>(group.op)) return of_matmul(group);
  if (const auto* conv = std::get_if<Conv>(&group.op)) return of_convolution(group, conv->window, conv->groups, false);
  if (const auto* conv = std::get_if<ConvTranspose>(&group.op))
    return of_convolution(group, conv->window, conv->groups, true);
  return std::nullopt;
}

int64_t Product::left_run(const Group& group) const {
  const int64_t longest = longest_run_of(left.view);
  if (window == nullptr) return adjacent_run(left.view, left.columns, longest);
  const View& input = group.operands[0];
  const int64_t of_channels = std::gcd(adjacent_run(input, {1}, longest), channels.value());
  // Without padding, one row of a window over a dense image is adjacent as well, however few the channels.
  const int last = window->rank() - 1;
  if (transposed || batches != 1 || is_padded(*window, last) || window->dilation[last] != 1) return of_channels;
  View windows = input;
  windows.strides.push_back(input.strides.back() * window->stride[last]);
  windows.shape.push_back(group.output.shape.back());
  windows.shape[last + 2] = window->size[last];
  return std::max(of_channels, adjacent_run(windows, {last + 2, 1}, longest));
}

std::optional<DType> multiplied_type(const Group& group) {
  if (group.multiplies_bytes()) return group.operands[0].dtype;
  if (group.result_dtype() != DType::f32) return std::nullopt;
  const DType left = group.operands[0].dtype;
  const DType right = group.operands[1].dtype;
  // An FP32 image that meets 16-bit weights is rounded as it is read.
  const bool rounds =
      stored_as(group.precision) == right && left == DType::f32 && !std::holds_alternative<MatMul>(group.op);
  return size_of(right) == 2 && (left == right || rounds) ? right : DType::f32;
}

Tensor dense_weights(const Strided& from, DType dtype, int64_t channels, int64_t padded_channels) {
  Tensor dense(dtype, from.shape);
  copy_elements(from, dense.strided());
  if (channels == padded_channels) return dense;
  const int64_t runs = dense.count() / channels;
  const Tensor padded(dtype, {runs, padded_channels});
  std::memset(padded.strided().data, 0, padded.bytes().size);
  copy_elements(dense.reshaped({runs, channels}).strided(),
                {padded.strided().data, dtype, {runs, channels}, {padded_channels, 1}});
  return padded;
}

Packing Product::packed_by_rows(DType dtype, int64_t padded) const {
  const int64_t length = depth.value();
  const size_t bytes = (batches * columns * padded).value() * size_of(dtype);
  return {right.view, strf("rows {} {}", name_of(dtype), padded), bytes, [=](const Strided& from, std::byte* to) {
            std::memcpy(to, dense_weights(from, dtype, length, padded).bytes().data.get(), bytes);
          }};
}

void Product::write(KernelWriter& out, const Group& group, const std::optional<Packing>& packing,
                    DType packed_dtype) const {
  out.constants({{"windowed", window != nullptr ? 1 : 0},
                 {"batched", batches != 1 ? 1 : 0},
                 {"right_is_packed", packing ? 1 : 0}});
  out.size("rows", rows);
  out.size("columns", columns);
  out.size("depth", depth);
  if (window == nullptr) {
    out.matrix("LeftView", with_longest_run(left));
  } else {
    const bool padded = transposed || window->is_padded();
    out.line(strf("struct LeftView {{\nusing T = {};", device_type(group.operands[0].dtype)));
    out.constants({{"run", left_run(group)},
                   {"rank", window->rank()},
                   {"channels", std::max<int64_t>(channels.value(), 1)},
                   {"transposed", transposed ? 1 : 0},
                   {"padded", padded ? 1 : 0}});
    out.window(*window);
    out.line("};");
  }
  if (packing) {
    const Dim count = batches * columns;
    const auto padded = static_cast<int64_t>(packing->bytes / size_of(packed_dtype)) / count.value();
    out.matrix(
        "RightView",
        with_longest_run({{.dtype = packed_dtype, .shape = {count, padded}, .strides = {padded, 1}}, 1, {0}, {1}}));
  } else {
    out.matrix("RightView", with_longest_run(right));
  }
  out.epilogue(row_axes, column_axes, window != nullptr ? std::gcd<int64_t>(8, columns.value()) : 8);
}

}  // namespace kiln::cuda
