// Constants, shapes, and operators that rearrange elements in a way that the shapes alone decide.
#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/words.h"
#include "import/broadcast.h"
#include "import/proofs.h"
#include "import/tensorflow/channels.h"
#include "import/tensorflow/operators.h"
#include "import/tensorflow/tensors.h"

namespace kiln::tensorflow {
namespace {

/// A small file could otherwise ask for any amount of memory.
constexpr int64_t most_filled_bytes = 1 << 29;
constexpr int64_t most_parts = 1 << 16;

Value stored_constant(Call& c) {
  const Attribute* value = c.node.attribute("value");
  if (value == nullptr || value->tensor.empty()) fail("it has no value; save the model again");
  const TensorProto proto = read_tensor(value->tensor);
  const Tensor listed = listed_elements(proto, c.workspace.model_bytes);
  const int64_t count = element_count(proto.shape);
  if (listed.count() >= count || proto.is_whole) {
    return constant(c.graph(), tensor_of_bytes(listed.dtype(), proto.shape, listed.bytes()));
  }
  if (listed.count() == 0) return zeros(c.graph(), listed.dtype(), to_shape(proto.shape));
  if (listed.count() == 1) return broadcast_to(constant(c.graph(), listed.reshaped({})), to_shape(proto.shape));
  const auto width = static_cast<int64_t>(size_of(listed.dtype()));
  if (count > (most_filled_bytes - c.workspace.filled_bytes) / width) {
    fail("it lists {} of {} elements, which is too many to fill in; save the model again", listed.count(), count);
  }
  c.workspace.filled_bytes += count * width;
  std::string bytes(listed.bytes().view());
  while (std::ssize(bytes) < count * width) bytes += listed.bytes().view().substr(listed.bytes().size - width);
  return constant(c.graph(), {listed.dtype(), proto.shape, Blob::copy_of(bytes)});
}

Value size_list(Call& c, const Shape& sizes) {
  return cast(sizes_tensor(c.graph(), sizes), c.dtype("out_type", DType::i32));
}

Values shapes_of_all(Call& c) {
  Values shapes;
  for (const Value x : c.inputs) shapes.push_back(size_list(c, x.shape()));
  return shapes;
}

Value range_of(Call& c) {
  if (!is_floating(c[0].dtype())) {
    const Dim start = c.size(0, "the start");
    const Ints step = c.fixed_integers(2, "the step");
    if (step.size() != 1 || step[0] == 0 || step[0] == INT64_MIN) fail("the step must be one number other than 0");
    const Dim span = (c.size(1, "the limit") - start) * (step[0] > 0 ? 1 : -1);
    return cast(c.graph().add(Iota{ceil_div(known_max(c.graph(), span, 0), std::abs(step[0])), start, step[0]}),
                c[0].dtype());
  }
  const Value count = reshape(cast(apply(Fn::ceil, {abs((c[1] - c[0]) / c[2])}), DType::i64), {1});
  return cast(positions(c.graph(), c.foresight.measure(count, any_count, 1)[0]), c[0].dtype()) * c[2] + c[0];
}

Value reshaped(Call& c) {
  const Value x = c[0];
  return reshape_filling(x, c.sizes(1, "the shape", any_count));
}

Value squeezed(Call& c) {
  const Value x = c[0];
  Ints axes = resolve_axes(c.integers("squeeze_dims"), x.rank());
  if (!axes.empty()) return remove_axes(x, axes);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == 1) axes.push_back(axis);
    if (x.dim(axis).is_constant() || known_at_most(c.graph(), 2, x.dim(axis))) continue;
    c.warnings.push_back(
        strf("it names no axes, so TensorFlow drops axis {} of {} when that has size 1; Kiln keeps it, unless --shape "
             "fixes it at 1",
             axis, x.type().text()));
  }
  return remove_axes(x, axes);
}

Value joined(Call& c) {
  const size_t axis_input = c.node.op == "Concat" ? 0 : c.inputs.size() - 1;
  const int rank = c[axis_input == 0 ? 1 : 0].rank();
  Values parts = c.inputs;
  parts.erase(parts.begin() + static_cast<int64_t>(axis_input));
  for (const Value part : parts) expect_rank(part, rank, rank, "each input");
  const Beneath all(parts);
  return all.restored(concat(all.values, all.axis(c.fixed_axis(axis_input, rank))));
}

Value stacked(Call& c) {
  const int64_t axis = resolve_axis(c.integer("axis", 0), c[0].rank() + 1);
  Values parts;
  for (const Value part : c.inputs) {
    expect_rank(part, c[0].rank(), c[0].rank(), "each input");
    parts.push_back(insert_axes(part, {axis}));
  }
  return concat(parts, axis);
}

int64_t part_count(Call& c, std::string_view name) {
  const int64_t count = c.integer(name);
  if (count < 1 || count > most_parts) fail("\"{}\" must be from 1 to {}, not {}", name, most_parts, count);
  return count;
}

Values cut_into(Value whole, int64_t axis, const Shape& lengths) {
  const Beneath x({whole});
  Values parts = cut_along(x[0], x.axis(axis), lengths);
  for (Value& part : parts) part = x.restored(part);
  return parts;
}

Values split_evenly(Call& c) {
  const int64_t axis = c.fixed_axis(0, c[1].rank());
  const int64_t count = part_count(c, "num_split");
  return cut_into(c[1], axis, Shape(count, divide_evenly(c.graph(), c[1].dim(axis), count, "the parts must be equal")));
}

Values split_by_lengths(Call& c) {
  const int64_t axis = c.fixed_axis(2, c[0].rank());
  Shape lengths = c.sizes(1, "the lengths", any_count);
  Dim rest = c[0].dim(axis) - 1;
  for (const Dim& length : lengths) rest = rest - length;
  if (const auto open = std::ranges::find(lengths, -1); open != lengths.end()) *open = rest;
  return cut_into(c[0], axis, lengths);
}

Values unstacked(Call& c) {
  const int64_t axis = resolve_axis(c.integer("axis", 0), c[0].rank());
  Values parts = cut_into(c[0], axis, Shape(part_count(c, "num"), 1));
  for (Value& part : parts) part = remove_axes(part, {axis});
  return parts;
}

Shape per_axis(Call& c, size_t input, std::string_view what, size_t each = 1) {
  Shape values = c.sizes(input, what);
  if (values.size() != each * c[0].rank())
    fail("{} needs {} numbers as {}, not {}", c[0].type().text(), each * c[0].rank(), what, values.size());
  return values;
}

Value sliced(Call& c) {
  const Shape starts = per_axis(c, 1, "the start");
  const Shape lengths = per_axis(c, 2, "the size");
  const Beneath x({c[0]});
  Value part = x[0];
  for (int axis = 0; axis < part.rank(); ++axis) {
    const Dim rest = c[0].dim(axis) - starts[axis];
    const Dim length = lengths[axis] + (rest + 1) * whether_at_most(c.graph(), lengths[axis], -1);
    c.graph().require(Check::Relation::at_most, 0, starts[axis], "a slice must lie inside its input");
    c.graph().require(Check::Relation::at_most, length, rest, "a slice must lie inside its input");
    part = slice(part, x.axis(axis), starts[axis], length);
  }
  return x.restored(part);
}

/// As Python slices. An absent bound is the end of the axis.
Value slice_between(Value x, int64_t axis, const std::optional<Dim>& begin, const std::optional<Dim>& end,
                    int64_t step) {
  if (step == 0) fail("a stride cannot be 0");
  step = std::clamp<int64_t>(step, -INT32_MAX, INT32_MAX);
  const Dim size = x.dim(axis);
  const Dim least = step > 0 ? 0 : -1;
  const Dim greatest = size + least;
  const auto bound = [&](const std::optional<Dim>& given, bool low) {
    if (given) return slice_bound(x.graph(), *given, size, least, greatest);
    return low ? least : greatest;
  };
  const Dim start = bound(begin, step > 0);
  const Dim span = (bound(end, step < 0) - start) * (step > 0 ? 1 : -1);
  return slice(x, axis, start, ceil_div(known_max(x.graph(), span, 0), std::abs(step)), step);
}

Value element_at(Value x, int64_t axis, const Dim& index) {
  const std::string need = strf("the index {} must lie inside an axis of size {}", index.text(), x.dim(axis).text());
  return slice(x, axis, checked_position(x.graph(), index, x.dim(axis), need), 1);
}

/// Each entry of the three lists is a range, an index, a new axis or an ellipsis, as the masks' bits say.
Value strided_slice(Call& c) {
  const Shape begins = c.sizes(1, "the start");
  const Shape ends = c.sizes(2, "the end");
  const Ints steps = c.fixed_integers(3, "the strides");
  if (begins.size() != steps.size() || ends.size() != steps.size() || steps.size() > 2 * most_axes) {
    fail("the starts, ends and strides must be equally many, and at most {}", 2 * most_axes);
  }
  const auto marked = [&](std::string_view mask, size_t entry) { return ((c.integer(mask, 0) >> entry) & 1) != 0; };
  int64_t unnamed = c[0].rank();
  for (size_t i = 0; i < steps.size(); ++i) unnamed -= marked("ellipsis_mask", i) || marked("new_axis_mask", i) ? 0 : 1;
  if (unnamed < 0) fail("it has more indices than {} has axes", c[0].type().text());

  const Beneath x({c[0]});
  Value part = x[0];
  Shape shape;
  int64_t axis = 0;
  const auto keep_unnamed = [&] {
    for (; unnamed > 0; --unnamed) shape.push_back(c[0].dim(axis++));
  };
  for (size_t i = 0; i < steps.size(); ++i) {
    if (marked("ellipsis_mask", i)) {
      keep_unnamed();
    } else if (marked("new_axis_mask", i)) {
      shape.emplace_back(1);
    } else if (marked("shrink_axis_mask", i)) {
      part = element_at(part, x.axis(axis++), begins[i]);
    } else {
      part = slice_between(part, x.axis(axis), marked("begin_mask", i) ? std::nullopt : std::optional(begins[i]),
                           marked("end_mask", i) ? std::nullopt : std::optional(ends[i]), steps[i]);
      shape.push_back(part.dim(x.axis(axis++)));
    }
  }
  keep_unnamed();
  return reshape(x.restored(part), std::move(shape));
}

/// Mirrors with the edge repeated.
Value padded_symmetrically(Value x, int64_t axis, const Dim& before, const Dim& after) {
  x.graph().require(Check::Relation::at_most, max(before, after), x.dim(axis),
                    "a mirror cannot be wider than its input");
  Values parts{x};
  if (before != 0) parts.insert(parts.begin(), slice(x, axis, before - 1, before, -1));
  if (after != 0) parts.push_back(slice(x, axis, x.dim(axis) - 1, after, -1));
  return concat(parts, axis);
}

Value padded(Call& c) {
  const Shape amounts = per_axis(c, 1, "the paddings", 2);
  const std::string_view mode = c.node.op == "MirrorPad" ? c.text("mode") : "CONSTANT";
  if (!is_among(mode, "CONSTANT REFLECT SYMMETRIC")) fail("the mode \"{}\" is not supported", mode);
  const Value filler = c.node.op == "PadV2" ? reshape(c[2], {}) : zeros(c.graph(), c[0].dtype(), {});
  // What pads an image's rows and columns mostly feeds a convolution, which can take the padding over.
  const Beneath x({c[0]}, c[0].rank() >= 4 && amounts[2] + amounts[3] != 0 && amounts.back() + amounts.end()[-2] == 0);
  Value result = x[0];
  for (int axis = 0; axis < result.rank(); ++axis) {
    const Dim& before = amounts[2 * axis];
    const Dim& after = amounts[2 * axis + 1];
    c.graph().require(Check::Relation::at_most, 0, min(before, after), "padding cannot be negative");
    result = mode == "SYMMETRIC" ? padded_symmetrically(result, x.axis(axis), before, after)
                                 : pad(result, x.axis(axis), before, after,
                                       mode == "REFLECT" ? Border::reflect : Border::constant, filler);
  }
  return x.restored(result);
}

Value reversed(Call& c) {
  const Beneath x({c[0]});
  Value result = x[0];
  for (const int64_t axis : resolve_axes(c.fixed_integers(1, "the axes"), result.rank()))
    result = reverse(result, x.axis(axis));
  return x.restored(result);
}

/// Works on channels last, whatever the format.
Value moved_blocks(Call& c) {
  expect_rank(c[0], 4, 4, "the input");
  const Value x = c.has_channels_first() ? channels_last(c[0]) : c[0];
  const Dim block = part_count(c, "block_size");
  const auto blocks = [&](int axis, const Dim& size) {
    return divide_evenly(c.graph(), x.dim(axis), size, "the input must fill whole blocks");
  };
  const bool spreads = c.node.op == "DepthToSpace";
  const Shape split = spreads ? Shape{x.dim(0), x.dim(1), x.dim(2), block, block, blocks(3, block * block)}
                              : Shape{x.dim(0), blocks(1, block), block, blocks(2, block), block, x.dim(3)};
  const Value swapped = swap_axes(reshape(x, split), 2, 3);
  const Value result = spreads ? merge_axes(merge_axes(swapped, 3, 5), 1, 3) : merge_axes(swapped, 3, 6);
  return c.has_channels_first() ? channels_first(result) : result;
}

constexpr auto rearranging_table = std::to_array<Operator>({
    {"BroadcastTo",
     [](Call& c) {
       const Shape shape = c.sizes(1, "the shape", any_count);
       return broadcast_to(stretched_to(c[0], shape), shape);
     }},
    {"CheckNumerics EnsureShape Identity PlaceholderWithDefault PreventGradient ReadVariableOp RefIdentity Snapshot "
     "StopGradient",
     [](Call& c) { return c[0]; }, "message shape"},
    {"Concat ConcatV2", joined, "N"},
    {"Const", stored_constant, "value"},
    {"DepthToSpace SpaceToDepth", moved_blocks, "block_size data_format"},
    {"ExpandDims", [](Call& c) { return insert_axes(c[0], {c.fixed_axis(1, c[0].rank() + 1)}); }},
    {"Fill", [](Call& c) { return broadcast_to(reshape(c[1], {}), c.sizes(0, "the shape", any_count)); }},
    {"IdentityN", [](Call& c) { return c.inputs; }},
    {"MirrorPad Pad PadV2", padded, "mode"},
    {"OnesLike", [](Call& c) { return broadcast_to(scalar(c[0], 1), c[0].shape()); }},
    {"Pack", stacked, "N axis"},
    {"Range", range_of},
    {"Rank", [](Call& c) { return reshape(size_list(c, {c[0].rank()}), {}); }},
    {"Reshape", reshaped},
    {"ReverseV2", reversed},
    {"Shape VariableShape", [](Call& c) { return size_list(c, c[0].shape()); }},
    {"ShapeN", shapes_of_all, "N"},
    {"Size", [](Call& c) { return reshape(size_list(c, {product(c[0].shape())}), {}); }},
    {"Slice", sliced},
    {"Split", split_evenly, "num_split"},
    {"SplitV", split_by_lengths, "num_split"},
    {"Squeeze", squeezed, "squeeze_dims"},
    {"StridedSlice", strided_slice, "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask"},
    {"Tile", [](Call& c) { return tile(c[0], c.sizes(1, "the repeats", any_count)); }},
    {"Transpose",
     [](Call& c) { return transpose(c[0], resolve_axes(c.fixed_integers(1, "the order of axes"), c[0].rank())); }},
    {"Unpack", unstacked, "num axis"},
    {"ZerosLike", [](Call& c) { return zeros(c.graph(), c[0].dtype(), c[0].shape()); }},
});

}  // namespace

Family movement_operators() { return rearranging_table; }

}  // namespace kiln::tensorflow
