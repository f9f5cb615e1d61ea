#include "import/picking.h"

#include <algorithm>
#include <cmath>

#include "import/formulas.h"

namespace kiln {
namespace {

/// A number from 0 to `most` as a size. It is read back only if it depends on the data.
Dim counted(Foresight& foresight, Value count, const Dim& most, const Dim& usual) {
  if (most == 0) return 0;
  if (const auto known = foresight.elements(count)) return known->at(0).numerator;
  return foresight.measure(count, {0, most.bounds().greatest}, usual)[0];
}

/// Where a boolean vector is true, which is at most `most` times.
Value few_true_positions(Foresight& foresight, Value mask, const Dim& most, const Dim& usual) {
  const Value ones = cast(mask, DType::i64);
  const Dim count = counted(foresight, sum(ones, {0}), most, usual);
  return placed_at(running_count(ones) * ones - 1, positions(foresight.graph(), mask.dim(0)), count);
}

/// As `gather_along`, for indices that are not negative.
Value taken_along(Value x, Value chosen, int64_t axis) {
  std::vector<Value> indices;
  for (int at = 0; at < x.rank(); ++at) {
    indices.push_back(at == axis ? chosen : positions(x.graph(), x.dim(at), at, x.rank()));
  }
  return gather_at(x, indices);
}

/// As `Suppress` takes them.
Value box_corners(Value boxes, bool centred) {
  const Value a = slice(boxes, 2, 0, 2);
  const Value b = slice(boxes, 2, 2, 2);
  return centred ? concat({a - b * 0.5, a + b * 0.5}, 2) : concat({min(a, b), max(a, b)}, 2);
}

}  // namespace

Value running_count(Value flags) { return flags.graph().add(Accumulate{}, {cast(flags, DType::i64)}); }

Value placed_at(Value indices, Value values, const Dim& length) {
  const Value blank = zeros(values.graph(), values.dtype(), {length, 1});
  return reshape(values.graph().add(Scatter{}, {blank, indices, insert_axes(values, {1})}), {length});
}

Value true_positions(Foresight& foresight, Value mask) {
  return few_true_positions(foresight, mask, mask.dim(0), ceil_div(mask.dim(0), 2));
}

Value coordinate(Value flat, const Shape& shape, size_t axis) {
  const Dim stride = dense_strides(shape)[axis];
  if (stride != 1) flat = flat / size_scalar(flat, stride);
  return axis == 0 ? flat : apply(Fn::rem, {flat, size_scalar(flat, shape[axis])});
}

std::vector<Value> extremes(Value x, int64_t axis, const Dim& count, bool greatest) {
  const int64_t last = x.rank() - 1;
  x.graph().require(Check::Relation::at_most, 0, count, "k cannot be negative");
  const Value indices = swap_axes(x.graph().add(Sort{count, greatest}, {swap_axes(x, axis, last)}), axis, last);
  return {taken_along(x, indices, axis), indices};
}

Value suppress_overlaps(Foresight& foresight, Value boxes, Value scores, const Suppression& rules) {
  Graph& graph = foresight.graph();
  boxes = cast(boxes, DType::f32);
  expect_rank(boxes, 3, 3, "the boxes");
  expect_rank(scores, 3, 3, "the scores");
  graph.require(Check::Relation::equal, boxes.dim(2), 4, "a box has four coordinates");
  graph.require(Check::Relation::equal, boxes.dim(1), scores.dim(2), "each box needs a score in each class");
  const auto number = [](Value x, DType dtype) { return reshape(cast(x, dtype), {}); };

  Value order;
  if (rules.least_score) {
    // Few boxes pass as a rule, so it pays to learn how many need sorting.
    const Value passes = number(rules.least_score, scores.dtype()) < scores;
    const Value passed = sum(cast(passes, DType::i64), {2});
    const Value longest = max(reduce(Reduce::Kind::max, passed, {0, 1}), scalar(passed, 0));
    const Dim tried = counted(foresight, longest, scores.dim(2), min(scores.dim(2), usual_box_count));
    order = graph.add(Sort{tried, true}, {where(passes, scores, -INFINITY)});
    order = where(positions(graph, tried, 2, 3) < passed, order, -1);
  } else {
    order = graph.add(Sort{scores.dim(2), true}, {scores});
  }
  const Value limit = number(rules.limit, DType::i64);
  const Value corners = box_corners(boxes, rules.centred);
  const Value kept = graph.add(Suppress{}, {corners, order, number(rules.overlap, DType::f32), limit});

  Dim in_row = order.dim(2);
  if (const auto known = foresight.constant(limit); known && known->integer_at(0) < INT32_MAX) {
    in_row = min(in_row, std::max<int64_t>(known->integer_at(0), 0));
  }
  const Dim most = order.dim(0) * order.dim(1) * in_row;
  const Value flat =
      insert_axes(few_true_positions(foresight, merge_axes(kept, 0, 3), most, min(most, usual_box_count)), {1});
  return concat({coordinate(flat, order.shape(), 0), coordinate(flat, order.shape(), 1),
                 gather(merge_axes(order, 0, 3), flat, 0)},
                1);
}

}  // namespace kiln
