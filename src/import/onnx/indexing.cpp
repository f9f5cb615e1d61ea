// Operators that pick elements by position.
#include <array>

#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

Value gather_slices(Call& c) {
  const Value x = c[0];
  const Value indices = c[1];
  const int64_t axis = c.axis(x.rank(), 0);
  const auto known =
      product(indices.shape()) == 1 && is_integer(indices.dtype()) ? c.foresight().elements(indices) : std::nullopt;
  if (!known) return gather(x, indices, axis);
  // One known index is a slice, which needs no copy.
  const Dim index = (*known)[0].numerator;
  const std::string need = strf("the index {} must lie inside axis {} of {}", index.text(), axis, x.type().text());
  const Dim position = checked_position(c.graph(), index, x.dim(axis), need);
  return split_axis(slice(x, axis, position, 1), axis, indices.shape());
}

Value gather_nd(Call& c) {
  const Value x = c[0];
  expect_rank(c[1], 1, most_axes, "the indices");
  const int last = c[1].rank() - 1;
  const Value tuples = c.with_fixed_last_axis(c[1], "the length of an index");
  const int64_t batch_axes = c.integer("batch_dims", 0);
  if (batch_axes < 0 || batch_axes > last || tuples.dim(last) == 0 ||
      tuples.dim(last).value() > x.rank() - batch_axes) {
    fail("{} with {} batch axes cannot index {}", tuples.type().text(), batch_axes, x.type().text());
  }
  Values indices;
  for (int axis = 0; axis < batch_axes; ++axis) {
    c.graph().require(Check::Relation::equal, tuples.dim(axis), x.dim(axis), "the batch axes must agree");
    indices.push_back(positions(c.graph(), x.dim(axis), axis, last));
  }
  for (int64_t i = 0; i < tuples.dim(last).value(); ++i) {
    indices.push_back(wrap_negative(remove_axes(slice(tuples, last, i, 1), {last}), x.dim(batch_axes + i)));
  }
  return gather_at(x, indices);
}

Value one_hot(Call& c) {
  const int rank = c[0].rank() + 1;
  const int64_t axis = c.axis(rank, -1);
  const Dim depth = c.size(cast(c[1], DType::i64), "the depth");
  const Value indices = insert_axes(wrap_negative(cast(c[0], DType::i64), depth), {axis});
  const Value values = reshape(c[2], {2});
  return where(equal(indices, positions(c.graph(), depth, axis, rank)), slice(values, 0, 1, 1), slice(values, 0, 0, 1));
}

Value triangle(Call& c) {
  const Value x = c[0];
  expect_rank(x, 2, most_axes, "the input");
  const Value diagonal = positions(c.graph(), x.dim(-1), 1, 2) - positions(c.graph(), x.dim(-2), 0, 2);
  const Value k = c.has(1) ? reshape(c[1], {}) : scalar(diagonal, 0);
  return where(c.flag("upper", true) ? k <= diagonal : diagonal <= k, x, 0);
}

Value reverse_sequence(Call& c) {
  const Value x = c[0];
  expect_rank(x, 2, most_axes, "the input");
  const int64_t time = resolve_axis(c.integer("time_axis", 0), 2);
  const int64_t batch = resolve_axis(c.integer("batch_axis", 1), 2);
  if (time == batch) fail("the time axis and the batch axis must differ");
  Values indices{positions(c.graph(), x.dim(0), 0, 2), positions(c.graph(), x.dim(1), 1, 2)};
  const Value lengths = along_axis(c[1], batch, 2);
  indices[time] = where(indices[time] < lengths, lengths - 1 - indices[time], indices[time]);
  return gather_at(x, indices);
}

constexpr auto indexing_table = std::to_array<Operator>({
    {"Gather", gather_slices},
    {"GatherElements", [](Call& c) { return gather_along(c[0], c[1], c.axis(c[0].rank(), 0)); }},
    {"GatherND", gather_nd},
    {"OneHot", one_hot},
    {"ReverseSequence", reverse_sequence},
    {"Trilu", triangle},
});

}  // namespace

Family indexing_operators() { return indexing_table; }

}  // namespace kiln::onnx
