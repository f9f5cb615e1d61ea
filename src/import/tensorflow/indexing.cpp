// Operators that pick elements by position or by value, and those that resize images.
#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "import/picking.h"
#include "import/resizing.h"
#include "import/tensorflow/channels.h"
#include "import/tensorflow/operators.h"

namespace kiln::tensorflow {
namespace {

Value as_indices(Value indices) {
  if (!is_integer(indices.dtype())) fail("the indices must be integers, not {}", name_of(indices.dtype()));
  return cast(indices, DType::i64);
}

Value gathered(Call& c) {
  const Value x = c[0];
  const Value indices = as_indices(c[1]);
  const int64_t given = c.integer("batch_dims", 0);
  const int64_t batch_axes = given < 0 ? given + indices.rank() : given;
  const int64_t axis = c.node.op == "GatherV2" ? c.fixed_axis(2, x.rank()) : resolve_axis(batch_axes, x.rank());
  if (batch_axes == 0) return gather(x, indices, axis);
  if (batch_axes < 0 || batch_axes > std::min<int64_t>(axis, indices.rank())) {
    fail("{} with {} batch axes cannot index axis {}", indices.type().text(), batch_axes, axis);
  }
  // Every axis before the indexed one is counted through, and only the batch axes are shared with the indices.
  const Value spread = insert_axes(indices, axes_between(batch_axes, axis));
  Values all;
  for (int at = 0; at < axis; ++at) all.push_back(positions(c.graph(), x.dim(at), at, spread.rank()));
  all.push_back(spread);
  return gather_at(x, all);
}

Value gathered_by_tuples(Call& c) {
  expect_rank(c[1], 1, most_axes, "the indices");
  const int last = c[1].rank() - 1;
  const int64_t length = c.foresight.ask(Shape{c[1].dim(last)}, "the length of an index")[0];
  if (length < 1 || length > c[0].rank()) fail("{} cannot index {}", c[1].type().text(), c[0].type().text());
  Values indices;
  for (int64_t i = 0; i < length; ++i) indices.push_back(remove_axes(slice(as_indices(c[1]), last, i, 1), {last}));
  return gather_at(c[0], indices);
}

Value one_hot_rows(Call& c) {
  const int rank = c[0].rank() + 1;
  const int64_t axis = resolve_axis(c.integer("axis", -1), rank);
  const Value places = positions(c.graph(), c.size(1, "the depth", any_count), axis, rank);
  return where(equal(insert_axes(as_indices(c[0]), {axis}), places), c[2], c[3]);
}

Value coordinates_of_true(Call& c) {
  const Value x = c[0];
  expect_rank(x, 1, most_axes, "the input");
  const Value flat = insert_axes(true_positions(c.foresight, merge_axes(cast(x, DType::boolean), 0, x.rank())), {1});
  Values columns;
  for (int axis = 0; axis < x.rank(); ++axis) columns.push_back(coordinate(flat, x.shape(), axis));
  return concat(columns, 1);
}

Values greatest_few(Call& c) {
  const Values found = extremes(c[0], resolve_axis(-1, c[0].rank()), c.size(1, "k", any_count), true);
  return {found[0], cast(found[1], c.dtype("index_type", DType::i32))};
}

Values kept_boxes(Call& c) {
  expect_rank(c[0], 2, 2, "the boxes");
  expect_rank(c[1], 1, 1, "the scores");
  const bool has_scores = c.node.op == "NonMaxSuppressionV5";
  if (has_scores && c.foresight.ask(reshape(c[5], {}), "soft_nms_sigma").real_at(0) != 0) {
    fail("soft suppression is not supported; save the model with a soft_nms_sigma of 0");
  }
  const Suppression rules{.limit = c[2],
                          .overlap = c.inputs.size() > 3 ? c[3] : scalar(c[0], c.real("iou_threshold", 0.5F)),
                          .least_score = c.inputs.size() > 4 ? c[4] : Value()};
  const Value rows = suppress_overlaps(c.foresight, with_rank(c[0], 3), with_rank(c[1], 3), rules);
  const Value boxes = remove_axes(slice(rows, 1, 2, 1), {1});
  Values results{cast(boxes, DType::i32)};
  if (has_scores) results.push_back(gather(c[1], boxes, 0));
  for (Value& result : results) {
    if (!c.flag("pad_to_max_output_size")) break;
    result = pad(result, 0, 0, c.size(2, "the limit", any_count) - boxes.dim(0), Border::constant, scalar(result, 0));
  }
  results.push_back(size_scalar(results[0], boxes.dim(0)));
  return results;
}

/// TensorFlow finds the nearest pixel in FP32, which at some sizes is not the one that exact arithmetic finds.
/// Returns its choices, if they differ.
std::optional<Ints> inexact_nearest(const Scaling& scaling, bool corners, bool centres) {
  if (!scaling.from.is_constant() || !scaling.to.is_constant() || scaling.to.value() > most_folded_elements) return {};
  const int64_t from = scaling.from.value();
  const int64_t to = scaling.to.value();
  if (from < 1 || from > INT32_MAX) return {};
  const int64_t shortened = corners && to > 1 ? 1 : 0;
  const int64_t p = from - shortened;
  const int64_t q = to - shortened;
  const float scale = static_cast<float>(p) / static_cast<float>(q);
  Ints chosen(to);
  bool differs = false;
  for (int64_t o = 0; o < to; ++o) {
    const float at = (static_cast<float>(o) + (centres ? 0.5F : 0)) * scale;
    chosen[o] = std::min(static_cast<int64_t>(corners ? std::round(at) : at), from - 1);
    differs = differs || chosen[o] != ((2 * o + (centres ? 1 : 0)) * p + (corners ? q : 0)) / (2 * q);
  }
  return differs ? std::optional(chosen) : std::nullopt;
}

Value resized_image(Call& c) {
  expect_rank(c[0], 4, 4, "the images");
  const Shape size = c.sizes(1, "the size", any_size);
  if (size.size() != 2) fail("the size must be a height and a width, not {} numbers", size.size());
  const bool corners = c.flag("align_corners");
  const bool centres = c.flag("half_pixel_centers");
  if (corners && centres) fail("align_corners and half_pixel_centers exclude each other; save the model with one");
  const bool nearest = c.node.op == "ResizeNearestNeighbor";
  const bool cubic = c.node.op == "ResizeBicubic";
  Sampling sampling{.mode = cubic ? "cubic" : "linear",
                    .rounding = corners ? "round_prefer_ceil" : "floor",
                    .exclude_outside = centres,
                    .cubic_coefficient = centres ? -0.5 : -0.75};
  if (nearest) sampling.mode = "nearest";
  if (corners) sampling.coordinates = "align_corners";
  if (centres) sampling.coordinates = nearest ? "tf_half_pixel_for_nn" : "half_pixel";

  Value x = channels_first(c[0]);
  if (!nearest) x = cast(x, DType::f32);
  std::vector<Scaling> direct;
  for (const int axis : {2, 3}) {
    c.graph().require(Check::Relation::at_most, 1, size[axis - 2], "the size must be positive");
    const Scaling scaling = scaling_to(x, axis, size[axis - 2]);
    if (scaling.from == scaling.to) continue;
    if (cubic) {
      constexpr double table_steps = 1024;  // TensorFlow looks its weights up.
      const Value at = coordinates_of(c.graph(), line_of(scaling, sampling.coordinates), scaling.to);
      x = filtered(x, apply(Fn::round, {at * table_steps}) / table_steps, scaling, sampling);
    } else if (const auto chosen = nearest ? inexact_nearest(scaling, corners, centres) : std::nullopt) {
      x = gather(x, sizes_tensor(c.graph(), to_shape(*chosen)), axis);
    } else {
      direct.push_back(scaling);
    }
  }
  return channels_last(resize_directly(x, direct, sampling));
}

/// Samples a grid from corner to corner of each box, which is (y1, x1, y2, x2) in shares of the image.
Value crops_resized(Call& c) {
  expect_rank(c[0], 4, 4, "the images");
  expect_rank(c[1], 2, 2, "the boxes");
  const Value images = cast(c[0], DType::f32);
  const Ints size = c.fixed_integers(3, "the size of a crop");
  if (size.size() != 2 || std::min(size[0], size[1]) < 1)
    fail("the size of a crop must be a positive height and width");
  std::array<Value, 2> at;
  Value inside;
  for (const int side : {0, 1}) {
    const Value last = size_scalar(images, images.dim(side + 1) - 1);
    const auto corner = [&](int column) { return insert_axes(slice(c[1], 1, column, 1), {2}); };
    const Value steps = cast(positions(c.graph(), size[side], side + 1, 3), DType::f32);
    const Value start = corner(side);
    const Value end = corner(side + 2);
    at.at(side) = size[side] > 1 ? start * last + steps * ((end - start) * last / static_cast<double>(size[side] - 1))
                                 : (start + end) * 0.5 * last;
    const Value within = (scalar(last, 0) <= at.at(side)) & (at.at(side) <= last);
    inside = inside ? inside & within : within;
    at.at(side) = where(within, at.at(side), 0);
  }
  const auto pixel = [&](Value row, Value column) {
    return gather_at(images, {along_axis(as_indices(c[2]), 0, 3), cast(row, DType::i64), cast(column, DType::i64)});
  };
  const auto blended = [](Value position, const auto& read) {
    const Value low = read(floor(position));
    return low + (read(apply(Fn::ceil, {position})) - low) * insert_axes(position - floor(position), {3});
  };
  const Value crops =
      c.text("method", "bilinear") == "nearest"
          ? pixel(floor(at[0] + 0.5), floor(at[1] + 0.5))
          : blended(at[0], [&](Value row) { return blended(at[1], [&](Value column) { return pixel(row, column); }); });
  return where(insert_axes(inside, {3}), crops, c.real("extrapolation_value", 0));
}

constexpr auto picking_table = std::to_array<Operator>({
    {"CropAndResize", crops_resized, "method extrapolation_value"},
    {"Gather GatherV2 ResourceGather", gathered, "batch_dims validate_indices"},
    {"GatherNd", gathered_by_tuples, "bad_indices_policy"},
    {"NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5", kept_boxes,
     "iou_threshold pad_to_max_output_size"},
    {"OneHot", one_hot_rows, "axis"},
    {"ResizeBicubic ResizeBilinear ResizeNearestNeighbor", resized_image, "align_corners half_pixel_centers"},
    {"TopKV2", greatest_few, "sorted is_stable"},
    {"Where", coordinates_of_true},
});

}  // namespace

Family indexing_operators() { return picking_table; }

}  // namespace kiln::tensorflow
