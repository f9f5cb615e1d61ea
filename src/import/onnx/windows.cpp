// Convolutions and pools.
#include "import/onnx/windows.h"

#include <algorithm>
#include <array>

#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

Ints per_axis(Call& c, std::string_view name, size_t count, int64_t otherwise) {
  Ints values = c.integers(name, Ints{});
  if (values.empty()) values.assign(count, otherwise);
  if (values.size() != count) fail("the attribute \"{}\" needs {} values, not {}", name, count, values.size());
  return values;
}

std::string_view auto_pad(Call& c) { return c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}); }

/// With the padding that is given in numbers.
Window window_of(Call& c, Value x, const Ints& size) {
  const size_t rank = size.size();
  expect_rank(x, static_cast<int>(rank) + 2, static_cast<int>(rank) + 2, "the input");
  Ints pads = per_axis(c, "pads", 2 * rank, 0);
  if (auto_pad(c) != "NOTSET") std::ranges::fill(pads, 0);
  const auto middle = pads.begin() + std::ssize(size);
  Window window{size,
                per_axis(c, "strides", rank, 1),
                per_axis(c, "dilations", rank, 1),
                {pads.begin(), middle},
                {middle, pads.end()}};
  for (const Ints* values : {&window.size, &window.stride, &window.dilation}) {
    if (std::ranges::any_of(*values, [](int64_t value) { return value < 1 || value > INT32_MAX; })) {
      fail("window sizes, strides and dilations must be positive, not [{}]", join(*values, ", "));
    }
  }
  return window;
}

Window sliding_window(Call& c, Value x, const Ints& size) {
  Window window = window_of(c, x, size);
  if (auto_pad(c).starts_with("SAME")) pad_to_same(window, x, auto_pad(c) == "SAME_UPPER");
  return window;
}

/// Kernels are made for one shape of weights.
Value fixed_filters(Call& c, Value weights) {
  expect_rank(weights, 3, most_axes, "the weights");
  return c.with_fixed_shape(weights, "the shape of the weights");
}

Ints filter_size(Call& c, Value weights) {
  return c.integers("kernel_shape", evaluate(sizes_between(weights, 2, weights.rank())));
}

Value with_bias(Call& c, Value y) { return c.has(2) ? y + along_channels(c[2], y) : y; }

/// A depthwise convolution along time that carries its last samples from one run to the next.
Values causal_conv(Call& c) {
  const Value x = c[0];
  expect_rank(x, 3, 3, "the input");
  expect_rank(c[1], 3, 3, "the weights");
  const Value weights = fixed_filters(c, c[1]);
  const Window window{{weights.dim(2).value()}, {1}, {c.positive("dilation", 1)}, {0}, {0}};
  const Dim history = (weights.dim(2) - 1) * window.dilation[0];
  const Value past = c.has(3) ? c[3] : broadcast_to(scalar(x, 0), {x.dim(0), x.dim(1), history});
  const Value samples = concat({past, x}, 2);
  c.graph().require(Check::Relation::equal, past.dim(2), history, "the past state must cover the window");
  const Value y =
      with_bias(c, x.dim(2) == 0 ? x : c.graph().add(Conv{window, weights.dim(0).value()}, {samples, weights}));
  const bool activated = c.choice("activation", {"none", "silu", "swish"}) != "none";
  return {activated ? apply(Fn::silu, {y}) : y, slice(samples, 2, x.dim(2), history)};
}

Value conv_transpose(Call& c) {
  const Value x = c[0];
  const Value weights = fixed_filters(c, c[1]);
  Window window = window_of(c, x, filter_size(c, weights));
  const int rank = window.rank();
  const Ints extra = per_axis(c, "output_padding", rank, 0);
  const Ints wanted = c.integers("output_shape", Ints{});
  if (!wanted.empty() && std::ssize(wanted) != rank && std::ssize(wanted) != rank + 2) {
    fail("the attribute \"output_shape\" needs {} values, not {}", rank, wanted.size());
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (!wanted.empty() || auto_pad(c).starts_with("SAME")) {
      const Dim& length = x.dim(axis + 2);
      const Dim full = (length - 1) * window.stride[axis] + window.span(axis) + extra[axis];
      const Dim excess = full - (wanted.empty() ? length * window.stride[axis] : wanted[wanted.size() - rank + axis]);
      share_padding(window, axis, max(excess, 0), auto_pad(c) == "SAME_UPPER");
      window.after[axis] += min(excess, 0);
    }
    window.after[axis] += -Dim(extra[axis]);
  }
  return with_bias(c, c.graph().add(ConvTranspose{window, c.positive("group", 1)}, {x, weights}));
}

/// A transposed convolution in which each channel has one tap of weight 1.
Value columns_to_image(Call& c) {
  expect_rank(c[0], 3, 3, "the input");
  const Value columns = c[0];
  const Shape image = c.sizes(c[1], "the image's shape");
  const Ints block = c.fixed_integers(c[2], "the block's shape");
  const int64_t taps = element_count(block);
  const Dim channels = divide_evenly(c.graph(), columns.dim(1), taps, "the columns must hold whole blocks");
  const Dim planes = columns.dim(0) * channels;
  const Value blank = broadcast_to(scalar(columns, 0), Shape{planes, 1} + image);
  Window window = window_of(c, blank, block);
  const Shape places = sizes_between(c.graph().add(Pool{Pool::Kind::max, window}, {blank}), 2, blank.rank());
  for (int axis = 0; axis < window.rank(); ++axis) {
    window.after[axis] =
        (places[axis] - 1) * window.stride[axis] + window.span(axis) - window.before[axis] - image[axis];
  }
  const Value diagonal = equal(positions(c.graph(), taps, 0, 2), positions(c.graph(), taps, 1, 2));
  const auto summed = [&](Value x) {
    return c.graph().add(ConvTranspose{window}, {reshape(x, Shape{planes, taps} + places),
                                                 reshape(cast(diagonal, x.dtype()), Shape{taps, 1} + to_shape(block))});
  };
  // It takes only floats, and doubles hold the sums of half an integer's bits.
  const auto half_sums = [&](int64_t shift) {
    const Value bits = cast(columns, DType::u64);
    const Value by = size_scalar(bits, shift);
    const Value half = apply(Fn::shift_right, {bits, by}) & size_scalar(bits, UINT32_MAX);
    return apply(Fn::shift_left, {cast(summed(cast(half, DType::f64)), DType::u64), by});
  };
  const Value y = is_floating(columns.dtype()) ? summed(columns) : cast(half_sums(0) + half_sums(32), columns.dtype());
  return reshape(y, Shape{columns.dim(0), channels} + image);
}

Pool pool_of(Call& c, Pool::Kind kind) {
  const bool ceil = c.flag("ceil_mode");
  return {kind, sliding_window(c, c[0], c.integers("kernel_shape")), ceil && !auto_pad(c).starts_with("SAME")};
}

/// Where in `x` each element of its max pool `y` came from: the first such tap, as a flat position.
Value winners(Value x, Value y, const Window& window, bool column_major) {
  Graph& graph = x.graph();
  const int rank = x.rank();
  const int wide = rank + window.rank();  // The output's axes, then the window's.
  const Value plane = reshape(positions(graph, x.dim(0) * x.dim(1)), sizes_between(x, 0, 2) + Shape(wide - 2, 1));
  const Shape strides = dense_strides(x.shape());
  Value flat = plane * size_scalar(plane, strides[1]);
  Value reported = flat;
  Value inside = equal(plane, plane);
  for (int axis = 2; axis < rank; ++axis) {
    const int at = axis - 2;
    const Value position = along_axis(graph.add(Iota{y.dim(axis), -window.before[at], window.stride[at]}), axis, wide) +
                           along_axis(graph.add(Iota{window.size[at], 0, window.dilation[at]}), rank + at, wide);
    inside = inside & (position > -1) & (position < size_scalar(position, x.dim(axis)));
    flat = flat + position * size_scalar(position, strides[axis]);
    reported =
        reported + position * size_scalar(position, column_major ? product(sizes_between(x, 2, axis)) : strides[axis]);
  }
  const Value tap = gather(merge_axes(x, 0, rank), flat, 0);
  const Value wins = inside & (equal(tap, insert_axes(y, axes_between(rank, wide))) | ~equal(tap, tap));
  const Value first =
      equal(flat, reduce(Reduce::Kind::min, where(wins, flat, size_scalar(flat, INT64_MAX)), axes_between(rank, wide)));
  return reshape(sum(where(wins & first, reported, 0), axes_between(rank, wide)), y.shape());
}

Values max_pool(Call& c) {
  const Pool pool = pool_of(c, Pool::Kind::max);
  const Value y = c.graph().add(pool, {c[0]});
  const bool column_major = c.flag("storage_order");
  return {y, c.wants(1) ? winners(c[0], y, pool.window, column_major) : Value()};
}

Value average_pool(Call& c) {
  return c.graph().add(pool_of(c, c.flag("count_include_pad") ? Pool::Kind::mean_with_padding : Pool::Kind::mean),
                       {c[0]});
}

Value lp_pool(Call& c) {
  const Value x = c[0];
  const auto p = static_cast<double>(c.positive("p", 2));
  Pool pool = pool_of(c, Pool::Kind::mean_with_padding);
  const Value powers = pow(abs(widened(x)), p);
  const Shape shape = c.graph().add(pool, {powers}).shape();
  // Pads under any overhang, so that every mean has all the window's taps.
  Window& window = pool.window;
  pool.ceil = false;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dim reach = (shape[axis + 2] - 1) * window.stride[axis] + window.span(axis);
    window.after[axis] = max(reach - window.before[axis] - x.dim(axis + 2), 0);
  }
  return cast(pow(c.graph().add(pool, {powers}) * static_cast<double>(element_count(window.size)), 1 / p), x.dtype());
}

constexpr auto windows_table = std::to_array<Operator>({
    {"AveragePool", average_pool},
    {"CausalConvWithState", causal_conv},
    {"Col2Im", columns_to_image},
    {"Conv", [](Call& c) { return with_bias(c, convolve(c, c[0], c[1])); }},
    {"ConvTranspose", conv_transpose},
    {"LpPool", lp_pool},
    {"MaxPool", max_pool},
});

}  // namespace

std::pair<Conv, Value> convolution_of(Call& c, Value x, Value weights) {
  weights = fixed_filters(c, weights);
  return {{sliding_window(c, x, filter_size(c, weights)), c.positive("group", 1)}, weights};
}

Value convolve(Call& c, Value x, Value weights) {
  if (is_byte(x.dtype())) fail("the input must be floating-point, not {}; add a Cast", name_of(x.dtype()));
  const auto [op, filters] = convolution_of(c, x, weights);
  return c.graph().add(op, {x, filters});
}

Family window_operators() { return windows_table; }

}  // namespace kiln::onnx
