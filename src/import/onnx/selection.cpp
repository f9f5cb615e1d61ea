// Operators that choose elements by their values, so that the data decides the order and often the size of the result.
#include <algorithm>
#include <array>

#include "import/onnx/operators.h"
#include "import/picking.h"
#include "import/proofs.h"

namespace kiln::onnx {
namespace {

Value flattened(Value x) { return reshape(x, {product(x.shape())}); }
Value sorting_order(Value x) { return x.graph().add(Sort{x.dim(-1)}, {x}); }

Values top_k(Call& c) {
  const Value x = c[0];
  const int64_t axis = c.axis(x.rank(), -1);
  const Dim count =
      c.opset() < 10 ? Dim(c.integer("k")) : c.size(c[1], "k", any_count, min(x.dim(axis), usual_box_count));
  c.ignore({"sorted"});
  return extremes(x, axis, count, c.flag("largest", true));
}

Value non_zero(Call& c) {
  const Value x = c[0];
  const Value flat = with_rank(true_positions(c.foresight(), flattened(cast(x, DType::boolean))), 2);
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
  return gather(x, true_positions(c.foresight(), mask), axis);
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

  const Value starts = true_positions(c.foresight(), runs.starts);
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

Value non_max_suppression(Call& c) {
  const auto number = [&](size_t input) { return c.has_elements(input) ? c[input] : zeros(c.graph(), DType::i64, {}); };
  return suppress_overlaps(c.foresight(), c[0], c[1],
                           {.limit = number(2),
                            .overlap = number(3),
                            .least_score = c.has_elements(4) ? c[4] : Value(),
                            .centred = c.flag("center_point_box")});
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
