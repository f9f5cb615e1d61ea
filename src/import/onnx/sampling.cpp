// Operators that read an image at computed coordinates.
#include <array>

#include "import/onnx/operators.h"
#include "import/onnx/windows.h"

namespace kiln::onnx {
namespace {

struct Sampler {
  int64_t taps = 2;  ///< Along each axis: 1 is nearest, 2 linear and 4 cubic.
  std::string_view padding = "zeros";
  bool align_corners = false;

  /// Where a position that may be outside an axis reads.
  Value folded(Value at, const Dim& size) const {
    const Value last = size_scalar(at, size - 1);
    if (padding == "reflection") {
      const double margin = align_corners ? 0 : 0.5;
      const Value width = max(last + 2 * margin, scalar(at, 1));
      at = width - abs(width - apply(Fn::mod, {at + margin, width * 2})) - margin;
    }
    return max(min(at, last), scalar(at, 0));
  }

  /// `image` is [N, spatial..., C], and there is a coordinate [N, any...] for each spatial axis. Gives [N, any..., C].
  Value operator()(Value image, const Values& coordinates) const {
    const int rank = coordinates.at(0).rank();
    const int wide = rank + static_cast<int>(coordinates.size());
    const Ints tap_axes = axes_between(rank, wide);
    Values indices{positions(image.graph(), image.dim(0), 0, wide)};
    Value weight = scalar(coordinates[0], 1);
    Value inside = weight > 0;
    for (int i = 0; i < wide - rank; ++i) {
      const Dim& size = image.dim(i + 1);
      const Value at = insert_axes(coordinates[i], tap_axes);
      Value tap = apply(Fn::round, {padding == "zeros" ? at : folded(at, size)});
      if (taps > 1) {
        tap = floor(at) + cast(along_axis(image.graph().add(Iota{taps, 1 - taps / 2}), rank + i, wide), at.dtype());
        weight = weight * (taps == 2 ? 1 - abs(tap - at) : cubic_weight(abs(tap - at), -0.75));
      }
      if (padding == "zeros") inside = inside & equal(tap, folded(tap, size));
      indices.push_back(cast(folded(tap, size), DType::i64));
    }
    const auto over_channels = [&](Value x) { return insert_axes(with_rank(x, wide), {wide}); };
    Value values = gather_at(image, indices);
    if (taps > 1 && !is_floating(image.dtype())) {
      // The weights' sum may fall just short of 1, which would truncate a flat 255 to 254. Differences do not.
      values = cast(where(over_channels(inside), values, 0), weight.dtype());
      Value base = values;
      for (const int64_t axis : tap_axes) base = slice(base, static_cast<int>(axis), taps / 2 - 1, 1);
      return cast(remove_axes(base + sum((values - base) * over_channels(weight), tap_axes), tap_axes), image.dtype());
    }
    if (taps > 1) values = cast(values, weight.dtype()) * over_channels(weight);
    values = where(over_channels(inside), values, 0);
    return cast(remove_axes(taps > 1 ? sum(values, tap_axes) : values, tap_axes), image.dtype());
  }
};

Value grid_sample(Call& c) {
  const Value x = c[0];
  const Value grid = widened(c[1]);
  expect_rank(x, 3, most_axes, "the input");
  expect_rank(grid, x.rank(), x.rank(), "the grid");
  const int last = x.rank() - 1;
  c.graph().require(Check::Relation::equal, grid.dim(last), last - 1, "the grid needs a coordinate for each axis");
  const std::string_view mode = c.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const Sampler sampler{mode == "nearest"          ? 1
                        : mode.ends_with("linear") ? 2
                                                   : 4,
                        c.choice("padding_mode", {"zeros", "border", "reflection"}), c.flag("align_corners")};
  Values coordinates;
  for (int axis = 2; axis <= last; ++axis) {
    const Value share = (remove_axes(slice(grid, last, last - axis, 1), {last}) + 1) / 2;  // The grid has x first.
    const Value size = size_scalar(share, x.dim(axis));
    coordinates.push_back(sampler.align_corners ? share * (size - 1) : share * size - 0.5);
  }
  return move_axis(sampler(move_axis(x, 1, last), coordinates), last, 1);
}

Value affine_grid(Call& c) {
  const Value theta = c[0];
  const Shape size = c.sizes(c[1], "the size");
  expect_rank(theta, 3, 3, "theta");
  const int axes = static_cast<int>(size.size()) - 2;
  if (axes < 1) fail("the size needs a batch, channels and space, not {}", describe(size));
  c.graph().require(Check::Relation::equal, theta.dim(2), axes + 1, "theta needs a column for each axis, and one more");
  const auto column = [&](int at) {
    return reshape(slice(theta, 2, at, 1), Shape{theta.dim(0)} + Shape(axes, 1) + Shape{theta.dim(1)});
  };
  Value grid = column(axes);
  for (int axis = 0; axis < axes; ++axis) {
    const Dim& length = size[axis + 2];
    const Value twice = cast(c.graph().add(Iota{length, 1 - length, 2}), computed_as(theta.dtype()));
    const Value at = twice / size_scalar(twice, c.flag("align_corners") ? max(length - 1, 1) : length);
    grid = grid + along_axis(cast(at, theta.dtype()), axis + 1, axes + 2) * column(axes - 1 - axis);
  }
  return grid;
}

/// Samples each tap where its offset moves it, then multiplies by the weights.
Value deformable_conv(Call& c) {
  const Value x = c[0];
  const Value plain = convolve(c, x, c[1]);  // Only for its window and its shapes.
  const Value weights = plain.input(1);
  const Conv& conv = *plain.as<Conv>();
  const Window& window = conv.window;
  const int axes = window.rank();
  const int64_t sets = c.positive("offset_group", 1);
  const Dim members = divide_evenly(c.graph(), x.dim(1), sets, "the channels must fill whole offset groups");
  const Shape space = sizes_between(plain, 2, plain.rank());
  const Shape taps = Shape{x.dim(0) * sets} + to_shape(window.size);
  const Value offsets = reshape(widened(c[2]), taps + Shape{axes} + space);

  Values coordinates;
  const int rank = 1 + 2 * axes;
  for (int axis = 0; axis < axes; ++axis) {
    const Value at =
        along_axis(c.graph().add(Iota{window.size[axis], 0, window.dilation[axis]}), 1 + axis, rank) +
        along_axis(c.graph().add(Iota{space[axis], -window.before[axis], window.stride[axis]}), 1 + axes + axis, rank);
    coordinates.push_back(cast(at, offsets.dtype()) + remove_axes(slice(offsets, 1 + axes, axis, 1), {1 + axes}));
  }
  const Value images = merge_axes(split_axis(x, 1, {sets, members}), 0, 2);
  Value samples = Sampler{}(move_axis(images, 1, axes + 1), coordinates);
  if (c.has(4)) samples = samples * reshape(c[4], taps + space + Shape{1});

  const Dim depth = product(sizes_between(weights, 1, weights.rank()));
  const Value columns = reshape(move_axis(samples, rank, 1), {x.dim(0), conv.groups, depth, product(space)});
  const Value y = reshape(
      matmul(reshape(weights, {conv.groups, floor_div(weights.dim(0), conv.groups), depth}), columns), plain.shape());
  return c.has(3) ? y + along_channels(c[3], y) : y;
}

Value roi_align(Call& c) {
  const RoiAlign op{c.positive("output_height", 1), c.positive("output_width", 1),
                    std::max<int64_t>(c.integer("sampling_ratio", 0), 0), c.choice("mode", {"avg", "max"}) == "max"};
  expect_rank(c[1], 2, 2, "the boxes");
  c.graph().require(Check::Relation::equal, c[1].dim(1), 4, "a box has four coordinates");
  Value boxes = widened(c[1]) * c.real("spatial_scale", 1);
  if (c.opset() >= 16 &&
      c.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel") {
    boxes = boxes - 0.5;
  } else {
    // A box is at least a pixel wide. Rounding must not make that more, or a single cell would get a second sample.
    const Value first = slice(boxes, 1, 0, 2);
    Value least = first + 1;
    if (op.samples == 0 && std::min(op.height, op.width) == 1) {
      least = least - (abs(first) + 1) * (boxes.dtype() == DType::f64 ? 0x1p-51 : 0x1p-22);
    }
    boxes = concat({first, max(slice(boxes, 1, 2, 2), least)}, 1);
  }
  return c.graph().add(op, {c[0], boxes, cast(c[2], DType::i64)});
}

constexpr auto sampling_table = std::to_array<Operator>({
    {"AffineGrid", affine_grid},
    {"DeformConv", deformable_conv},
    {"GridSample", grid_sample},
    {"RoiAlign", roi_align},
});

}  // namespace

Family sampling_operators() { return sampling_table; }

}  // namespace kiln::onnx
