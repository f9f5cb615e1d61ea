#include "import/formulas.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "import/broadcast.h"
#include "import/proofs.h"

namespace kiln {

int64_t resolve_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) fail("there is no axis {} in a tensor of {} axes", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Ints resolve_axes(Ints axes, int64_t rank) {
  std::vector<bool> seen(rank);
  for (int64_t& axis : axes) {
    axis = resolve_axis(axis, rank);
    if (seen[axis]) fail("axis {} is named twice", axis);
    seen[axis] = true;
  }
  return axes;
}

Ints axes_between(int64_t first, int64_t end) {
  Ints axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape sizes_between(Value x, int64_t first, int64_t end) {
  ensure(first >= 0 && end <= x.rank(), "axes outside a tensor");
  return first < end ? Shape(x.shape().begin() + first, x.shape().begin() + end) : Shape{};
}

Shape operator+(Shape a, const Shape& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

void expect_rank(Value x, int least, int greatest, std::string_view what) {
  if (x.rank() >= least && x.rank() <= greatest) return;
  const bool few = x.rank() < least;
  const std::string_view bound = few ? "at least " : "at most ";
  fail("{} must have {}{} axes, but is {}", what, least == greatest ? "" : bound, few ? least : greatest,
       x.type().text());
}

Dim divide_evenly(Graph& graph, const Dim& a, const Dim& b, std::string_view need) {
  if (const auto quotient = exact_quotient(a, b)) return *quotient;
  graph.require(Check::Relation::at_most, 1, b, need);
  graph.require(Check::Relation::equal, a, floor_div(a, b) * b, need);
  return floor_div(a, b);
}

Value sizes_tensor(Graph& graph, const Shape& sizes) {
  if (is_static(sizes)) return constant(graph, Tensor::of_integers(DType::i64, {std::ssize(sizes)}, evaluate(sizes)));
  return graph.add(Sizes{sizes, {std::ssize(sizes)}});
}

Value size_scalar(Value like, const Dim& size) {
  if (size.is_constant()) return constant(like.graph(), Tensor::of_integers(like.dtype(), {}, {size.value()}));
  return cast(like.graph().add(Sizes{{size}, {}}), like.dtype());
}

Value positions(Graph& graph, const Dim& length, int64_t axis, int rank) {
  return along_axis(graph.add(Iota{length}), axis, rank);
}

Value insert_axes(Value x, Ints axes) {
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(x, std::move(shape));
}

Value remove_axes(Value x, Ints axes) {
  std::ranges::sort(axes, std::greater<>());
  Shape shape = x.shape();
  for (const int64_t axis : axes) {
    x.graph().require(Check::Relation::equal, shape.at(axis), 1, strf("axis {} must have size 1 to be removed", axis));
    shape.erase(shape.begin() + axis);
  }
  return reshape(x, std::move(shape));
}

Value along_axis(Value x, int64_t axis, int rank) {
  Shape shape(rank, 1);
  shape.at(resolve_axis(axis, rank)) = product(x.shape());
  return reshape(x, std::move(shape));
}

Value split_axis(Value x, int64_t axis, const Shape& sizes) {
  return reshape(x, sizes_between(x, 0, axis) + sizes + sizes_between(x, axis + 1, x.rank()));
}

Value merge_axes(Value x, int64_t first, int64_t end) {
  const Shape merged{product(sizes_between(x, first, end))};
  return reshape(x, sizes_between(x, 0, first) + merged + sizes_between(x, end, x.rank()));
}

Value reshape_filling(Value x, Shape shape) {
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    const std::string need = strf("{} must fill the shape {}", x.type().text(), describe(shape));
    *open = 1;
    *open = divide_evenly(x.graph(), product(x.shape()), product(shape), need);
  }
  return reshape(x, std::move(shape));
}

Value swap_axes(Value x, int64_t a, int64_t b) {
  Ints order = axes_between(0, x.rank());
  std::swap(order.at(a), order.at(b));
  return transpose(x, order);
}

Value move_axis(Value x, int64_t from, int64_t to) {
  Ints order = axes_between(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

Value reverse(Value x, int64_t axis) { return slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }

Value fitted_to(Value operand, Value x) {
  operand = stretched_to(with_rank(operand, x.rank()), x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (operand.dim(axis) == 1 || operand.dim(axis) == x.dim(axis)) continue;
    x.graph().require(Check::Relation::equal, operand.dim(axis), x.dim(axis),
                      strf("{} must broadcast to {}", operand.type().text(), describe(x.shape())));
  }
  return operand;
}

Value gather(Value x, Value indices, int64_t axis) { return x.graph().add(Gather{axis}, {x, indices}); }

Value gather_at(Value x, const std::vector<Value>& indices) {
  Value flat = indices.at(0);
  for (int64_t axis = 1; axis < std::ssize(indices); ++axis)
    flat = flat * size_scalar(flat, x.dim(axis)) + indices[axis];
  return gather(merge_axes(x, 0, std::ssize(indices)), flat, 0);
}

std::vector<Value> indices_along(Value x, Value indices, int64_t axis) {
  std::vector<Value> all;
  for (int at = 0; at < indices.rank(); ++at) {
    if (at != axis) {
      x.graph().require(Check::Relation::at_most, indices.dim(at), x.dim(at),
                        "the indices cannot be larger than the data");
    }
    all.push_back(at == axis ? wrap_negative(indices, x.dim(at))
                             : positions(x.graph(), indices.dim(at), at, indices.rank()));
  }
  return all;
}

Value gather_along(Value x, Value indices, int64_t axis) {
  expect_rank(indices, x.rank(), x.rank(), "the indices");
  return gather_at(x, indices_along(x, indices, axis));
}

Value wrap_negative(Value indices, const Dim& size) {
  if (!is_integer(indices.dtype())) fail("the indices must be integers, not {}; add a Cast", name_of(indices.dtype()));
  indices = cast(indices, DType::i64);
  return where(indices < 0, indices + size_scalar(indices, size), indices);
}

Value cubic_weight(Value distance, double a) {
  const Value near = (distance * (a + 2) - (a + 3)) * distance * distance + 1;
  const Value far = (((distance - 5) * distance + 8) * distance - 4) * a;
  return where(distance < 1, near, where(distance < 2, far, 0));
}

Value pad(Value x, int64_t axis, const Dim& before, const Dim& after, Border border, Value filler) {
  Graph& graph = x.graph();
  const Dim padded = before + x.dim(axis) + after;
  // Cropping comes first, unless it reaches through the input into the other side's padding.
  const bool reaches_through = known_at_most(graph, x.dim(axis) + min(before, after), -1);
  const auto cropped = [&](const Dim& amount) -> Dim {
    if (reaches_through) return 0;
    // Only a border that repeats the inside depends on the order.
    if (border == Border::reflect || border == Border::wrap) return known_max(graph, -amount, 0);
    return known_at_most(graph, amount, 0) ? -amount : 0;
  };
  x = slice(x, axis, cropped(before), x.dim(axis) - cropped(before) - cropped(after));
  const Dim lead = before + cropped(before);
  const Dim trail = after + cropped(after);
  if (lead == 0 && trail == 0) return x;

  const Dim size = x.dim(axis);
  if (border == Border::constant && known_at_most(graph, 0, lead) && known_at_most(graph, 0, trail)) {
    const auto margin = [&](const Dim& length) {
      Shape shape = x.shape();
      shape[axis] = length;
      return broadcast_to(filler, shape);
    };
    std::vector<Value> parts{x};
    if (lead != 0) parts.insert(parts.begin(), margin(lead));
    if (trail != 0) parts.push_back(margin(trail));
    return concat(parts, axis);
  }

  const Value at = graph.add(Iota{padded, -lead});
  const Value last = size_scalar(at, size - 1);
  const Value nearest = max(min(at, last), scalar(at, 0));
  if (border == Border::constant) {
    return where(along_axis(equal(at, nearest) & (at <= last), axis, x.rank()), gather(x, nearest, axis), filler);
  }
  graph.require(Check::Relation::at_most, min(padded, 1), size, "an empty axis has nothing to pad with");
  if (border == Border::edge) return gather(x, nearest, axis);
  if (border == Border::wrap) return gather(x, apply(Fn::mod, {at, size_scalar(at, size)}), axis);
  return gather(x, last - abs(last - apply(Fn::mod, {at, last * 2})), axis);
}

Value leaky(Value x, Value slope) { return where(x < 0, x * slope, x); }

Value elu(Value x, double alpha) { return where(x < 0, (exp(x) - 1) * alpha, x); }

// Near 0, the plain formulas of these two lose every digit.
Value exp_minus_1(Value x) { return where(abs(x) < 1, apply(Fn::sinh, {x / 2}) * exp(x / 2) * 2, exp(x) - 1); }
Value log_of_1_plus(Value x) { return where(abs(x) < 0.5, apply(Fn::atanh, {x / (x + 2)}) * 2, log(x + 1)); }

Value tile(Value x, const Shape& repeats) {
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

std::vector<Value> cut_along(Value x, int64_t axis, const Shape& lengths) {
  std::vector<Value> parts;
  Dim start = 0;
  for (const Dim& length : lengths) {
    parts.push_back(slice(x, axis, start, length));
    start += length;
  }
  x.graph().require(Check::Relation::equal, start, x.dim(axis), "the parts must add up to the axis");
  return parts;
}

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

Dim checked_position(Graph& graph, const Dim& index, const Dim& size, std::string_view need, int64_t beyond) {
  Dim position = index + size * whether_at_most(graph, index, -1);
  graph.require(Check::Relation::at_most, 0, position, need);
  graph.require(Check::Relation::at_most, position + 1, size + beyond, need);
  return position;
}

void share_padding(Window& window, int axis, const Dim& total, bool more_after) {
  window.before[axis] = more_after ? floor_div(total, 2) : total - floor_div(total, 2);
  window.after[axis] = total - window.before[axis];
}

void pad_to_same(Window& window, Value x, bool more_after) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dim& length = x.dim(axis + 2);
    const int64_t stride = window.stride[axis];
    const Dim total = (ceil_div(length, stride) - 1) * stride + window.span(axis) - length;
    // It is never below span - stride, which the bounds of an open length do not show.
    if (window.span(axis) >= stride)
      x.graph().require(Check::Relation::at_most, 0, total, "padding cannot be negative");
    share_padding(window, axis, known_max(x.graph(), total, 0), more_after);
  }
}

Value local_response(Value x, int64_t size, double alpha, double bias, double beta) {
  expect_rank(x, 2, most_axes, "the input");
  const Value wide = widened(x);
  const Window across_channels{{size, 1}, {1, 1}, {1, 1}, {(size - 1) / 2, 0}, {size / 2, 0}};
  const Value squares = insert_axes(merge_axes(wide * wide, 2, x.rank()), {1});
  const Value energy =
      reshape(x.graph().add(Pool{Pool::Kind::mean_with_padding, across_channels}, {squares}), x.shape());
  return cast(wide / pow(energy * alpha + bias, beta), x.dtype());
}

Value variance(Value x, const Ints& axes) {
  const Value deviation = x - mean(x, axes);
  return mean(deviation * deviation, axes);
}

Value zeros(Graph& graph, DType dtype, const Shape& shape) {
  return broadcast_to(constant(graph, Tensor::of_integers(dtype, {}, {0})), shape);
}

}  // namespace kiln
