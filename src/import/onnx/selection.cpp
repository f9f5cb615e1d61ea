// Operators that choose elements by their values, so that the data decides the order and often the size of the result.
#include "import/onnx/selection.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

/// About as many boxes as a detector keeps.
constexpr int64_t usual_box_count = 1000;

Value flattened(Value x) { return reshape(x, {product(x.shape())}); }
Value running_count(Value flags) { return flags.graph().add(Accumulate{}, {cast(flags, DType::i64)}); }
Value sorting_order(Value x) { return x.graph().add(Sort{x.dim(-1)}, {x}); }

/// A number from 0 to `most` as a size. It is read back only if it depends on the data.
Dim counted(Call& c, Value count, const Dim& most, const Dim& usual) {
  if (most == 0) return 0;
  if (const auto known = c.foresight().elements(count)) return known->at(0).numerator;
  return c.foresight().measure(count, {0, most.bounds().greatest}, usual)[0];
}

/// Where a boolean vector is true, which is at most `most` times.
Value true_positions(Call& c, Value mask, const Dim& most, const Dim& usual) {
  const Value ones = cast(mask, DType::i64);
  const Dim count = counted(c, sum(ones, {0}), most, usual);
  return placed_at(running_count(ones) * ones - 1, positions(c.graph(), mask.dim(0)), count);
}

Value true_positions(Call& c, Value mask) { return true_positions(c, mask, mask.dim(0), ceil_div(mask.dim(0), 2)); }

/// The index along one axis of row-major positions in `shape`.
Value coordinate(Value flat, const Shape& shape, size_t axis) {
  const Dim stride = dense_strides(shape)[axis];
  if (stride != 1) flat = flat / size_scalar(flat, stride);
  return axis == 0 ? flat : apply(Fn::rem, {flat, size_scalar(flat, shape[axis])});
}

/// As `gather_along`, for indices that are not negative.
Value taken_along(Value x, Value chosen, int64_t axis) {
  Values indices;
  for (int at = 0; at < x.rank(); ++at) {
    indices.push_back(at == axis ? chosen : positions(x.graph(), x.dim(at), at, x.rank()));
  }
  return gather_at(x, indices);
}

Values top_k(Call& c) {
  const Value x = c[0];
  const int64_t axis = c.axis(x.rank(), -1);
  const int64_t last = x.rank() - 1;
  const Dim count =
      c.opset() < 10 ? Dim(c.integer("k")) : c.size(c[1], "k", any_count, min(x.dim(axis), usual_box_count));
  c.graph().require(Check::Relation::at_most, 0, count, "k cannot be negative");
  c.ignore({"sorted"});
  const Value order = c.graph().add(Sort{count, c.flag("largest", true)}, {swap_axes(x, axis, last)});
  const Value indices = swap_axes(order, axis, last);
  return {taken_along(x, indices, axis), indices};
}

Value non_zero(Call& c) {
  const Value x = c[0];
  const Value flat = with_rank(true_positions(c, flattened(cast(x, DType::boolean))), 2);
  if (x.rank() == 0) return slice(flat, 0, 0, 0);
  Values rows;
  for (int axis = 0; axis < x.rank(); ++axis) rows.push_back(coordinate(flat, x.shape(), axis));
  return concat(rows, 0);
}

Value compress(Call& c) {
  const Value x = c.has("axis") ? c[0] : flattened(c[0]);
  const int64_t axis = c.axis(x.rank(), 0);
  expect_rank(c[1], 1, 1, "the condition");
  const Value mask = slice(cast(c[1], DType::boolean), 0, 0, known_min(c.graph(), c[1].dim(0), x.dim(axis)));
  return gather(x, true_positions(c, mask), axis);
}

/// The runs of equal elements in a sorted vector. All NaNs are one run.
struct Runs {
  explicit Runs(Value x) : order(sorting_order(x)) {
    const Value at = positions(x.graph(), x.dim(0));
    const Value sorted = gather(x, order, 0);
    const Value before = gather(sorted, at - 1, 0);
    Value differs = ~equal(sorted, before);
    if (is_floating(x.dtype())) differs = differs & equal(before, before);
    starts = differs | (at < 1);
  }

  /// For each element as it was given, the number of its run.
  Value numbers() const { return placed_at(order, running_count(starts) - 1, order.dim(0)); }

  Value order, starts;
};

/// For each row of a matrix, an integer that compares as the row does. Each round ranks all elements, and joins the
/// ranks of two neighbours into one number.
Value row_keys(Value x) {
  const Dim width = x.dim(1);
  const int64_t widest = std::min<int64_t>(width.bounds().greatest, INT32_MAX);
  for (int64_t joined = 2;; joined *= 2) {
    const Value ranks = reshape(Runs(flattened(x)).numbers(), x.shape());
    if (widest <= 1) return flattened(sum(ranks, {1}));
    const Value left = x.graph().add(Iota{ceil_div(width, joined), 0, 2});
    const Value right = min(left + 1, size_scalar(left, x.dim(1) - 1));
    x = gather(ranks, left, 1) * size_scalar(ranks, product(x.shape())) + gather(ranks, right, 1);
    if (joined >= widest) return flattened(sum(x, {1}));
  }
}

Values unique(Call& c) {
  const Value x = c.has("axis") ? c[0] : flattened(c[0]);
  const int64_t axis = c.axis(x.rank(), 0);
  const Runs runs(x.rank() == 1 ? x : row_keys(merge_axes(move_axis(x, axis, 0), 1, x.rank())));

  const Value starts = true_positions(c, runs.starts);
  Value firsts = gather(runs.order, starts, 0);
  Value inverse = runs.numbers();
  Value counts = slice(concat({starts, sizes_tensor(c.graph(), {x.dim(axis)})}, 0), 0, 1, starts.dim(0)) - starts;
  if (!c.flag("sorted", true)) {
    const Value order = sorting_order(firsts);
    firsts = gather(firsts, order, 0);
    inverse = gather(placed_at(order, positions(c.graph(), order.dim(0)), order.dim(0)), inverse, 0);
    counts = gather(counts, order, 0);
  }
  return {gather(x, firsts, axis), firsts, inverse, counts};
}

/// As `Suppress` takes them.
Value box_corners(Value boxes, bool centred) {
  const Value a = slice(boxes, 2, 0, 2);
  const Value b = slice(boxes, 2, 2, 2);
  return centred ? concat({a - b * 0.5, a + b * 0.5}, 2) : concat({min(a, b), max(a, b)}, 2);
}

Value non_max_suppression(Call& c) {
  const Value boxes = cast(c[0], DType::f32);
  const Value scores = c[1];
  expect_rank(boxes, 3, 3, "the boxes");
  expect_rank(scores, 3, 3, "the scores");
  c.graph().require(Check::Relation::equal, boxes.dim(2), 4, "a box has four coordinates");
  c.graph().require(Check::Relation::equal, boxes.dim(1), scores.dim(2), "each box needs a score in each class");
  const auto given = [&](size_t input) { return c.has(input) && product(c[input].shape()) != 0; };
  const auto number = [&](size_t input, DType dtype) {
    return given(input) ? reshape(cast(c[input], dtype), {}) : zeros(c.graph(), dtype, {});
  };

  Value order;
  if (given(4)) {
    // Few boxes pass as a rule, so it pays to learn how many need sorting.
    const Value passes = number(4, scores.dtype()) < scores;
    const Value passed = sum(cast(passes, DType::i64), {2});
    const Value longest = max(reduce(Reduce::Kind::max, passed, {0, 1}), scalar(passed, 0));
    const Dim tried = counted(c, longest, scores.dim(2), min(scores.dim(2), usual_box_count));
    order = c.graph().add(Sort{tried, true}, {where(passes, scores, -INFINITY)});
    order = where(positions(c.graph(), tried, 2, 3) < passed, order, -1);
  } else {
    order = c.graph().add(Sort{scores.dim(2), true}, {scores});
  }
  const Value limit = number(2, DType::i64);
  const Value corners = box_corners(boxes, c.flag("center_point_box"));
  const Value kept = c.graph().add(Suppress{}, {corners, order, number(3, DType::f32), limit});

  Dim in_row = order.dim(2);
  if (const auto known = c.foresight().constant(limit); known && known->integer_at(0) < INT32_MAX) {
    in_row = min(in_row, std::max<int64_t>(known->integer_at(0), 0));
  }
  const Dim most = order.dim(0) * order.dim(1) * in_row;
  const Value flat = insert_axes(true_positions(c, flattened(kept), most, min(most, usual_box_count)), {1});
  return concat(
      {coordinate(flat, order.shape(), 0), coordinate(flat, order.shape(), 1), gather(flattened(order), flat, 0)}, 1);
}

constexpr auto selection_table = std::to_array<Operator>({
    {"Compress", compress},
    {"NonMaxSuppression", non_max_suppression},
    {"NonZero", non_zero},
    {"TopK", top_k},
    {"Unique", unique},
});

}  // namespace

Family selection_operators() { return selection_table; }

}  // namespace kiln::onnx
