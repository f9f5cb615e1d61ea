// Operators that rearrange elements in a way that the shapes alone decide.
#include <algorithm>
#include <array>

#include "graph/symbols.h"
#include "import/broadcast.h"
#include "import/guards.h"
#include "import/onnx/operators.h"
#include "import/proofs.h"

namespace kiln::onnx {
namespace {

Value element_of(Value list, int64_t index) {
  return cast(slice(reshape(list, {product(list.shape())}), 0, index, 1), DType::i64);
}

/// Whether it rests on a symbol that may be 0, as a measured one may.
bool allows_empty(const Dim& size) {
  Symbols symbols;
  size.collect_symbols(symbols);
  return std::ranges::any_of(symbols, [](const auto& symbol) { return symbol.second.least < 1; });
}

/// A Reshape's target. Where data decides a size, its 0 or -1 is resolved before it is measured.
Shape reshape_target(Call& c, bool zero_copies) {
  const Value x = c[0];
  const Value list = c.integer_list(c[1], "the shape");
  const Outline known = c.foresight().partly(list);
  if (known.size() > most_axes) fail("the shape has {} axes, and at most {} are supported", known.size(), most_axes);
  Shape shape;
  Ints open;
  Values sizes;
  for (int64_t axis = 0; axis < std::ssize(known); ++axis) {
    const std::optional<Dim>& size = known[axis];
    const bool plain = size && (size->is_constant() || known_at_most(c.graph(), 0, *size));
    shape.push_back(plain ? *size : 1);
    if (!plain) open.push_back(axis);
  }
  if (open.empty()) return shape;

  for (int64_t axis = 0; axis < std::ssize(known); ++axis) {
    const Value size = element_of(list, axis);
    const bool copies = zero_copies && axis < x.rank();
    sizes.push_back(copies ? where(equal(size, scalar(size, 0)), size_scalar(size, x.dim(axis)), size) : size);
  }
  const Value all = concat(sizes, 0);
  const Value rest = size_scalar(all, product(x.shape())) / abs(reduce(Reduce::Kind::product, all, {0}));
  Values resolved;
  for (const int64_t axis : open) resolved.push_back(where(equal(sizes[axis], scalar(all, -1)), rest, sizes[axis]));
  Shape usual(open.size(), 1);
  if (std::ranges::find(shape, -1) == shape.end()) usual[0] = floor_div(product(x.shape()), max(product(shape), 1));
  const Shape measured = c.foresight().measure(concat(resolved, 0), std::vector(open.size(), any_count), usual);
  for (size_t i = 0; i < open.size(); ++i) shape[open[i]] = measured[i];
  return shape;
}

/// A size of 0 stands for that of the input's axis.
Dim with_zero_copied(Value x, const Shape& shape, int axis) {
  Graph& graph = x.graph();
  const Dim& size = shape[axis];
  if (size == 0) return x.dim(resolve_axis(axis, x.rank()));
  if (size.is_constant() || axis >= x.rank() || known_at_most(graph, 1, size)) return size;
  // Where the copy would be 0 too, or could not keep the element count, it makes no difference.
  if (exact_quotient(x.dim(axis), size)) return size;
  Shape others = shape;
  others.erase(others.begin() + axis);
  const bool filled = std::ranges::all_of(others, [&](const Dim& other) { return known_at_most(graph, 1, other); });
  if (filled && exact_quotient(product(x.shape()), size)) return size;
  if (allows_empty(size)) return size + x.dim(axis) * (1 - min(size, 1));
  graph.require(Check::Relation::at_most, 1, size, "a computed size must be positive");
  return size;
}

Value reshape_to(Call& c) {
  const Value x = c[0];
  const bool zero_copies = !c.flag("allowzero");
  const Shape target = reshape_target(c, zero_copies);
  const Outline known = c.foresight().partly(c.integer_list(c[1], "the shape"));
  Shape shape = target;
  for (int axis = 0; zero_copies && axis < std::ssize(shape); ++axis) {
    if (known[axis] == target[axis]) shape[axis] = with_zero_copied(x, target, axis);
  }
  return reshape_filling(x, std::move(shape));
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
  Shape ones;
  for (const Dim& size : x.shape())
    ones.push_back(whether_at_most(c.graph(), size, 1) * whether_at_most(c.graph(), 1, size));
  const Ints squeezed = c.foresight().ask(ones, strf("which axes of {} have size 1", x.type().text()));
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (squeezed[axis] != 0) axes.push_back(axis);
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

/// The axes that an optional input or attribute names, or else the first `count`.
Ints axes_for(const std::optional<Ints>& named, size_t count, int rank) {
  if (named && named->size() != count) fail("{} axes are named, but there are values for {}", named->size(), count);
  return resolve_axes(named.value_or(axes_between(0, static_cast<int64_t>(count))), rank);
}

/// The starts or the ends of a Slice.
struct SliceBounds {
  Value list;
  Outline known;

  SliceBounds(Call& c, std::string_view name, size_t input) {
    list = c.opset() < 10 ? sizes_tensor(c.graph(), to_shape(c.integers(name)))
                          : c.integer_list(c[input], strf("the list of {}", name));
    known = c.foresight().partly(list);
  }

  /// As `slice_bound`, but in the graph, so that no extreme has to be measured.
  Value clamped(size_t i, const Dim& size, const Dim& least, const Dim& greatest) const {
    if (known[i]) return sizes_tensor(list.graph(), {slice_bound(list.graph(), *known[i], size, least, greatest)});
    const Value position = wrap_negative(element_of(list, static_cast<int64_t>(i)), size);
    return min(max(position, size_scalar(position, least)), size_scalar(position, greatest));
  }
};

/// An axis along which data decides a slice. Only its length is read back.
struct OpenSlice {
  int64_t axis = 0, step = 1;
  Value start;
};

Value slice_by_bounds(Call& c) {
  Value x = c[0];
  Graph& graph = c.graph();
  const SliceBounds starts(c, "starts", 1);
  const SliceBounds ends(c, "ends", 2);
  const Ints axes = axes_for(c.fixed_list("axes", 10, 3), starts.known.size(), x.rank());
  const Ints steps = c.fixed_list("steps", 10, 4).value_or(Ints(axes.size(), 1));
  if (ends.known.size() != axes.size() || steps.size() != axes.size())
    fail("the starts, ends and steps must be equally many");
  std::vector<OpenSlice> open;
  Values lengths;
  std::vector<Interval> bounds;
  Shape usual;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (steps[i] == 0) fail("a step cannot be 0");
    const int64_t step = std::clamp<int64_t>(steps[i], -INT32_MAX, INT32_MAX);
    const Dim size = x.dim(axes[i]);
    const Dim last = step > 0 ? size : size - 1;
    const Dim least_end = step > 0 ? 0 : -1;
    if (starts.known[i] && ends.known[i]) {
      const Dim start = slice_bound(graph, *starts.known[i], size, 0, last);
      const Dim end = slice_bound(graph, *ends.known[i], size, least_end, last);
      const Dim span = known_max(graph, step > 0 ? end - start : start - end, 0);
      x = slice(x, axes[i], start, ceil_div(span, std::abs(step)), step);
      continue;
    }
    const Value start = starts.clamped(i, size, 0, last);
    const Value end = ends.clamped(i, size, least_end, last);
    const Value span = max(step > 0 ? end - start : start - end, scalar(start, 0));
    open.push_back({axes[i], step, start});
    lengths.push_back((span + size_scalar(span, std::abs(step) - 1)) / size_scalar(span, std::abs(step)));
    usual.push_back(ceil_div(size, std::abs(step)));
    bounds.push_back({0, std::min<int64_t>(usual.back().bounds().greatest, INT32_MAX)});
  }
  const Shape measured = open.empty() ? Shape{} : c.foresight().measure(concat(lengths, 0), bounds, usual);
  for (size_t i = 0; i < open.size(); ++i) {
    const auto& [axis, step, start] = open[i];
    graph.require(Check::Relation::at_most, measured[i], usual[i], "a slice cannot be longer than its axis");
    const std::optional<Dim> first = c.foresight().partly(start)[0];
    x = first ? slice(x, axis, *first, measured[i], step)
              : gather(x, graph.add(Iota{measured[i], 0, step}) + start, axis);
  }
  return x;
}

Values split(Call& c) {
  const Value x = c[0];
  const int64_t axis = c.axis(x.rank(), 0);
  const int64_t count = c.output_count();
  Shape lengths = c.opset() >= 13 && c.has(1)
                      ? c.foresight().measure_parts(c.integer_list(c[1], "the list of lengths"), x.dim(axis))
                      : c.list("split", 13, 1).value_or(Shape{});
  if (lengths.empty()) {
    if (c.positive("num_outputs", count) != count) fail("\"num_outputs\" must be its number of outputs, {}", count);
    lengths.assign(count, ceil_div(x.dim(axis), count));
    if (c.opset() >= 18) lengths.back() = x.dim(axis) - lengths[0] * (count - 1);
  }
  if (std::ssize(lengths) != count) fail("it has {} outputs, but {} lengths", count, lengths.size());
  return cut_along(x, axis, lengths);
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
  const Value filler = c.has_elements(2) ? reshape(c[2], {})
                                         : constant(c.graph(), Tensor::of_reals(x.dtype(), {}, {c.real("value", 0)}));
  for (size_t i = 0; i < axes.size(); ++i) x = pad(x, axes[i], amounts[i], amounts[i + axes.size()], border, filler);
  return x;
}

Value center_crop_pad(Call& c) {
  Value x = c[0];
  const Shape sizes = c.sizes(c[1], "the shape", any_count);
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

Value expand_to(Call& c) {
  Value x = c[0];
  const Shape shape = c.sizes(c[1], "the shape", any_count);
  // Where the input's size wins, nothing else may use a measured one that was asked for.
  for (int back = 1; back <= std::min<int64_t>(x.rank(), std::ssize(shape)); ++back) {
    const Dim& asked = shape[shape.size() - back];
    const bool loses = c.foresight().owns(asked) && broadcast_size(c.graph(), asked, x.dim(x.rank() - back)) != asked;
    if (loses) x = after_checks_on(asked, x);
  }
  return expanded(x, shape);
}

constexpr auto movement_table = std::to_array<Operator>({
    {"CenterCropPad", center_crop_pad},
    {"Concat", [](Call& c) { return concat(c.inputs(), c.axis(c[0].rank())); }},
    {"DepthToSpace", depth_to_space},
    {"Expand", expand_to},
    {"Flatten", flatten},
    {"Pad", pad_axes},
    {"Reshape", reshape_to},
    {"Slice", slice_by_bounds},
    {"SpaceToDepth", space_to_depth},
    {"Split", split},
    {"Squeeze", squeeze},
    {"Tile", [](Call& c) { return tile(c[0], c.sizes(c[1], "the repeats", any_count)); }},
    {"Transpose", permute},
    {"Unsqueeze", unsqueeze},
});

}  // namespace

Family movement_operators() { return movement_table; }

}  // namespace kiln::onnx
