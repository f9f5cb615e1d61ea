// Operators that write elements by position. An index outside the data is skipped.
#include <algorithm>
#include <array>

#include "import/onnx/operators.h"
#include "import/picking.h"

namespace kiln::onnx {
namespace {

Value scatter_rows(Scatter::Kind kind, Value data, Value rows, Value updates) {
  return data.graph().add(Scatter{kind}, {data, rows, updates});
}

/// Of each row of the data and its updates. Integers are rounded down.
Value scatter_mean(Value data, Value rows, Value updates) {
  const DType dtype = data.dtype();
  if (dtype == DType::boolean) fail("booleans have no mean; add a Cast");
  const auto summed = [&](Value start, Value terms) { return scatter_rows(Scatter::Kind::add, start, rows, terms); };
  const auto ones = [&](const Dim& length) { return broadcast_to(scalar(rows, 1), {length, 1}); };
  const DType wide = is_floating(dtype) || dtype == DType::u64 ? computed_as(dtype) : DType::i64;
  const Value counts = cast(summed(ones(data.dim(0)), ones(rows.dim(0))), wide);
  data = cast(data, wide);
  updates = cast(updates, wide);
  if (is_floating(dtype)) return cast(summed(data, updates) / counts, dtype);
  // Dividing first keeps the sum from overflowing.
  const Value divisors = gather(counts, rows, 0);
  const Value rest = summed(apply(Fn::rem, {data, counts}), apply(Fn::rem, {updates, divisors}));
  return cast(summed(data / counts, updates / divisors) + (rest - apply(Fn::mod, {rest, counts})) / counts, dtype);
}

/// The inverse of `gather_at`. The `indices` broadcast to `places`, and none counts from the end.
Value scatter_at(Call& c, Value data, const Values& indices, const Shape& places, Value updates) {
  const auto indexed = std::ssize(indices);
  Value row = indexed == 0 ? zeros(c.graph(), DType::i64, {}) : indices[0];
  for (int64_t axis = 1; axis < indexed; ++axis) row = row * size_scalar(row, data.dim(axis)) + indices[axis];
  for (int64_t axis = 0; axis < indexed && indexed > 1; ++axis) {
    const Value index = indices[axis];
    const bool counts_up = (index.as<Reshape>() != nullptr ? index.input(0) : index).as<Iota>() != nullptr;
    if (!counts_up) row = where((index > -1) & (index < size_scalar(index, data.dim(axis))), row, -1);
  }
  const Dim width = product(sizes_between(data, indexed, data.rank()));
  const Value table = reshape(data, {product(sizes_between(data, 0, indexed)), width});
  row = reshape(broadcast_to(row, places), {product(places)});
  updates = reshape(updates, {product(places), width});

  constexpr std::array<std::string_view, 5> kinds{"none", "add", "mul", "max", "min"};
  const std::string_view reduction = c.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction == "mean") return reshape(scatter_mean(table, row, updates), data.shape());
  const auto kind = static_cast<Scatter::Kind>(std::ranges::find(kinds, reduction) - kinds.begin());
  return reshape(scatter_rows(kind, table, row, updates), data.shape());
}

void expect_update_shape(Value updates, const Shape& shape) {
  expect_rank(updates, static_cast<int>(shape.size()), static_cast<int>(shape.size()), "the updates");
  for (int axis = 0; axis < updates.rank(); ++axis) {
    updates.graph().require(Check::Relation::equal, updates.dim(axis), shape[axis],
                            strf("the updates must have the shape {}", describe(shape)));
  }
}

Value scatter_nd(Call& c) {
  const Value data = c[0];
  const Value tuples = c[1];
  const int last = tuples.rank() - 1;
  expect_rank(tuples, 1, most_axes, "the indices");
  const int64_t indexed = c.fixed_size(tuples.dim(last), "the number of indexed axes");
  if (indexed > data.rank()) fail("{} cannot index {}", tuples.type().text(), data.type().text());
  Values indices;
  for (int64_t i = 0; i < indexed; ++i) {
    indices.push_back(wrap_negative(remove_axes(slice(tuples, last, i, 1), {last}), data.dim(i)));
  }
  const Shape places = sizes_between(tuples, 0, last);
  expect_update_shape(c[2], places + sizes_between(data, indexed, data.rank()));
  return scatter_at(c, data, indices, places, c[2]);
}

/// Whether `x` is a broadcast along the axis.
bool is_repeated_along(Value x, int64_t axis) {
  while (x.dim(axis) != 1) {
    if (const auto* op = x.as<Reindex>()) {
      const auto followers = std::ranges::count(op->follows, axis);
      if (followers != 1) return followers == 0;
      axis = std::ranges::find(op->follows, axis) - op->follows.begin();
    } else if (x.node().inputs.size() != 1 || (x.as<Stretch>() == nullptr && x.as<Map>() == nullptr)) {
      return false;
    }
    x = x.input(0);
  }
  return true;
}

Value scatter_elements(Call& c) {
  const Value data = c[0];
  Value chosen = c[1];
  const int64_t axis = c.axis(data.rank(), 0);
  expect_rank(chosen, data.rank(), data.rank(), "the indices");
  expect_update_shape(c[2], chosen.shape());
  // PyTorch moves whole rows by expanding their indices.
  int rank = data.rank();
  const auto moves_whole = [&](int at) {
    return c[1].dim(at) == data.dim(at) && provably_at_most(1, data.dim(at)) && is_repeated_along(c[1], at);
  };
  while (rank - 1 > axis && moves_whole(rank - 1)) {
    --rank;
    chosen = remove_axes(slice(chosen, rank, 0, 1), {rank});
  }
  const Values indices = indices_along(data, chosen, axis);
  return scatter_at(c, data, indices, chosen.shape(), c[2]);
}

Shape unpooled_shape(Call& c, Value x) {
  const size_t rank = x.rank() - 2;
  const Ints size = c.integers("kernel_shape");
  const Ints strides = c.integers("strides", Ints(rank, 1));
  const Ints pads = c.integers("pads", Ints(2 * rank, 0));
  if (size.size() != rank || strides.size() != rank || pads.size() != 2 * rank) {
    fail("the kernel's shape, the strides and the pads must suit the {} spatial axes of {}", rank, x.type().text());
  }
  if (c.has(2)) return c.sizes(c[2], "the output's shape", any_count);
  Shape shape = x.shape();
  for (size_t i = 0; i < rank; ++i) shape[i + 2] = (shape[i + 2] - 1) * strides[i] + size[i] - pads[i] - pads[rank + i];
  return shape;
}

Value max_unpool(Call& c) {
  const Value x = c[0];
  expect_rank(x, 2, most_axes, "the input");
  expect_update_shape(x, c[1].shape());
  const Shape shape = unpooled_shape(c, x);
  for (const Dim& size : shape) c.graph().require(Check::Relation::at_most, 0, size, "a size cannot be negative");
  const Shape flat{product(x.shape())};
  return reshape(placed_at(reshape(c[1], flat), reshape(x, flat), product(shape)), shape);
}

constexpr auto scatter_table = std::to_array<Operator>({
    {"MaxUnpool", max_unpool},
    {"Scatter", scatter_elements},
    {"ScatterElements", scatter_elements},
    {"ScatterND", scatter_nd},
});

}  // namespace

Family scatter_operators() { return scatter_table; }

}  // namespace kiln::onnx
