// Operators that rearrange elements in a way that the shapes alone decide.
#include <algorithm>
#include <array>

#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

Value reshape_to(Call& c) {
  const Value x = c[0];
  Shape shape = c.sizes(c[1], "the shape");
  const bool zero_copies = !c.flag("allowzero");
  for (int axis = 0; zero_copies && axis < std::ssize(shape); ++axis) {
    Dim& size = shape[axis];
    if (size == 0) size = x.dim(resolve_axis(axis, x.rank()));
    if (size.is_constant() || (axis < x.rank() && size == x.dim(axis))) continue;
    if (!known_at_most(c.graph(), 1, size))
      c.graph().require(Check::Relation::at_most, 1, size, "a computed size must be positive");
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    const std::string need = strf("{} must fill the shape {}", x.type().text(), describe(shape));
    *open = 1;
    *open = divide_evenly(c.graph(), product(x.shape()), product(shape), need);
  }
  return reshape(x, std::move(shape));
}

Value flatten(Call& c) {
  const Value x = c[0];
  const int64_t axis = c.integer("axis", 1) == x.rank() ? x.rank() : c.axis(x.rank(), 1);
  return reshape(x, {product(sizes_between(x, 0, axis)), product(sizes_between(x, axis, x.rank()))});
}

Value squeeze(Call& c) {
  const Value x = c[0];
  Ints axes = resolve_axes(c.fixed_list("axes", 13, 1).value_or(Ints{}), x.rank());
  if (!axes.empty()) return remove_axes(x, axes);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == 1) axes.push_back(axis);
    if (x.dim(axis).is_constant()) continue;
    c.graph().require(Check::Relation::at_most, 2, x.dim(axis),
                      "an open axis cannot be squeezed away unless --shape fixes it, so it needs a size of at least 2");
  }
  return remove_axes(x, axes);
}

Value unsqueeze(Call& c) {
  const std::optional<Ints> axes = c.fixed_list("axes", 13, 1);
  if (!axes) fail("the list of axes is missing; export the model again");
  if (axes->size() > most_axes) fail("it adds {} axes, and at most {} are supported", axes->size(), most_axes);
  return insert_axes(c[0], resolve_axes(*axes, c[0].rank() + std::ssize(*axes)));
}

Value permute(Call& c) {
  Ints reversed = axes_between(0, c[0].rank());
  std::ranges::reverse(reversed);
  return transpose(c[0], resolve_axes(c.integers("perm", reversed), c[0].rank()));
}

Value expand(Call& c) {
  Shape shape = c.sizes(c[1], "the shape");
  const Value x = with_rank(c[0], std::max(c[0].rank(), static_cast<int>(shape.size())));
  shape = Shape(x.rank() - shape.size(), 1) + shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] == 1) shape[axis] = x.dim(axis);
  }
  return broadcast_to(x, shape);
}

Value tile(Call& c) {
  Value x = c[0];
  const Shape repeats = c.sizes(c[1], "the repeats");
  if (std::ssize(repeats) != x.rank()) fail("{} needs {} repeats, not {}", x.type().text(), x.rank(), repeats.size());
  Shape narrow;
  Shape wide;
  Shape result;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) narrow.emplace_back(1), wide.push_back(repeats[axis]);
    if (x.dim(axis) != 1) narrow.push_back(x.dim(axis)), wide.push_back(x.dim(axis));
    result.push_back(repeats[axis] * x.dim(axis));
  }
  return reshape(broadcast_to(reshape(x, narrow), wide), result);
}

/// The axes that an optional input or attribute names, or else the first `count`.
Ints axes_for(const std::optional<Ints>& named, size_t count, int rank) {
  if (named && named->size() != count) fail("{} axes are named, but there are values for {}", named->size(), count);
  return resolve_axes(named.value_or(axes_between(0, static_cast<int64_t>(count))), rank);
}

/// A bound of a slice: counted from the end if it is negative, then clamped.
Dim slice_bound(const Graph& graph, const Dim& bound, const Dim& size, const Dim& least, const Dim& greatest) {
  // Exporters write any huge number for "to the end".
  const int64_t huge = size.is_constant() ? std::max<int64_t>(size.value(), 1) : INT32_MAX - 1;
  if (bound.bounds().least > huge) return greatest;
  if (bound.bounds().greatest < -huge) return known_min(graph, least, greatest);
  const Dim position = bound + size * whether_at_most(graph, bound, -1);
  if (known_at_most(graph, position, greatest) && known_at_most(graph, least, greatest))
    return known_max(graph, position, least);
  return known_min(graph, known_max(graph, position, least), greatest);
}

Value slice_by_bounds(Call& c) {
  Value x = c[0];
  const Graph& graph = c.graph();
  const Shape starts = c.list("starts", 10, 1).value_or(Shape{});
  const Shape ends = c.list("ends", 10, 2).value_or(Shape{});
  const Ints axes = axes_for(c.fixed_list("axes", 10, 3), starts.size(), x.rank());
  const Ints steps = c.fixed_list("steps", 10, 4).value_or(Ints(axes.size(), 1));
  if (ends.size() != axes.size() || steps.size() != axes.size())
    fail("the starts, ends and steps must be equally many");
  for (size_t i = 0; i < axes.size(); ++i) {
    if (steps[i] == 0) fail("a step cannot be 0");
    const int64_t step = std::clamp<int64_t>(steps[i], -INT32_MAX, INT32_MAX);
    const Dim size = x.dim(axes[i]);
    const Dim last = step > 0 ? size : size - 1;
    const Dim start = slice_bound(graph, starts[i], size, 0, last);
    const Dim end = slice_bound(graph, ends[i], size, step > 0 ? 0 : -1, last);
    const Dim span = known_max(graph, step > 0 ? end - start : start - end, 0);
    x = slice(x, axes[i], start, ceil_div(span, std::abs(step)), step);
  }
  return x;
}

Values split(Call& c) {
  const Value x = c[0];
  const int64_t axis = c.axis(x.rank(), 0);
  const int64_t count = c.output_count();
  Shape lengths = c.list("split", 13, 1).value_or(Shape{});
  if (lengths.empty()) {
    if (c.positive("num_outputs", count) != count) fail("\"num_outputs\" must be its number of outputs, {}", count);
    lengths.assign(count, ceil_div(x.dim(axis), count));
    if (c.opset() >= 18) lengths.back() = x.dim(axis) - lengths[0] * (count - 1);
  }
  if (std::ssize(lengths) != count) fail("it has {} outputs, but {} lengths", count, lengths.size());
  Values parts;
  Dim start = 0;
  for (const Dim& length : lengths) {
    parts.push_back(slice(x, axis, start, length));
    start += length;
  }
  c.graph().require(Check::Relation::equal, start, x.dim(axis), "the parts must add up to the axis");
  return parts;
}

Value pad_axes(Call& c) {
  Value x = c[0];
  const Shape amounts = c.list("pads", 11, 1).value_or(Shape{});
  const Ints axes = c.has(3) ? resolve_axes(c.fixed_integers(c[3], "the axes"), x.rank()) : axes_between(0, x.rank());
  if (amounts.size() != 2 * axes.size())
    fail("{} axes need {} pads, not {}", axes.size(), 2 * axes.size(), amounts.size());
  const std::string_view mode = c.choice("mode", {"constant", "edge", "reflect", "wrap"});
  Border border = mode == "edge" ? Border::edge : Border::constant;
  if (mode == "reflect" || mode == "wrap") border = mode == "wrap" ? Border::wrap : Border::reflect;
  const Value filler = c.has(2) && product(c[2].shape()) != 0
                           ? reshape(c[2], {})
                           : constant(c.graph(), Tensor::of_reals(x.dtype(), {}, {c.real("value", 0)}));
  for (size_t i = 0; i < axes.size(); ++i) x = pad(x, axes[i], amounts[i], amounts[i + axes.size()], border, filler);
  return x;
}

Value center_crop_pad(Call& c) {
  Value x = c[0];
  const Shape sizes = c.sizes(c[1], "the shape");
  const Ints axes = axes_for(c.has("axes") ? std::optional(c.integers("axes")) : std::nullopt, sizes.size(), x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.dim(axes[i]);
    const Dim before = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    x = pad(x, axes[i], before, growth - before, Border::constant, scalar(x, 0));
  }
  return x;
}

Value depth_to_space(Call& c) {
  const Value x = c[0];
  expect_rank(x, 4, 4, "the input");
  const Dim block = c.positive("blocksize");
  const Dim channels = divide_evenly(c.graph(), x.dim(1), block * block, "the channels must fill whole blocks");
  const Value blocks = c.choice("mode", {"DCR", "CRD"}) == "DCR"
                           ? transpose(split_axis(x, 1, {block, block, channels}), {0, 3, 4, 1, 5, 2})
                           : transpose(split_axis(x, 1, {channels, block, block}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block});
}

Value space_to_depth(Call& c) {
  const Value x = c[0];
  expect_rank(x, 4, 4, "the input");
  const Dim block = c.positive("blocksize");
  const auto blocks_along = [&](int axis) {
    return divide_evenly(c.graph(), x.dim(axis), block, "the image must fill whole blocks");
  };
  const Value blocks = reshape(x, {x.dim(0), x.dim(1), blocks_along(2), block, blocks_along(3), block});
  const Ints order = c.choice("mode", {"DCR", "CRD"}) == "DCR" ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4};
  return merge_axes(transpose(blocks, order), 1, 4);
}

constexpr auto table = std::to_array<Operator>({
    {"CenterCropPad", center_crop_pad},
    {"Concat", [](Call& c) { return concat(c.inputs(), c.axis(c[0].rank())); }},
    {"DepthToSpace", depth_to_space},
    {"Expand", expand},
    {"Flatten", flatten},
    {"Pad", pad_axes},
    {"Reshape", reshape_to},
    {"Slice", slice_by_bounds},
    {"SpaceToDepth", space_to_depth},
    {"Split", split},
    {"Squeeze", squeeze},
    {"Tile", tile},
    {"Transpose", permute},
    {"Unsqueeze", unsqueeze},
});

}  // namespace

Family movement_operators() { return table; }

}  // namespace kiln::onnx
