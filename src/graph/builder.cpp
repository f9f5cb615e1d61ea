#include "graph/builder.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"

namespace kiln {
namespace {

Reindex unchanged(Value x) {
  Reindex op{x.shape(), Ints(x.rank()), Shape(x.rank(), 0), Ints(x.rank(), 1)};
  std::iota(op.follows.begin(), op.follows.end(), 0);
  return op;
}

Value reindex(Value x, Reindex op) { return op == unchanged(x) ? x : x.graph().add(std::move(op), {x}); }

}  // namespace

Value constant(Graph& graph, Tensor value) { return graph.add(Constant{std::move(value)}); }

Value scalar(Value like, double value) {
  // Made in FP32 and not rounded to FP16, where an epsilon would vanish.
  if (computed_as(like.dtype()) != like.dtype()) {
    Expr expr;
    expr.real(value, like.dtype());
    return like.graph().add(Map{expr}, {constant(like.graph(), Tensor::of_reals(like.dtype(), {}, {0}))});
  }
  return constant(like.graph(), Tensor::of_reals(like.dtype(), {}, {value}));
}

Value map(Expr expr, std::vector<Value> inputs) {
  const int rank = std::ranges::max(inputs, {}, &Value::rank).rank();
  for (Value& input : inputs) input = with_rank(input, rank);
  Graph& graph = inputs[0].graph();
  return graph.add(Map{std::move(expr)}, std::move(inputs));
}

Value apply(Fn fn, const std::vector<Value>& operands) {
  Expr expr;
  std::array<int, 3> args{-1, -1, -1};
  for (size_t i = 0; i < operands.size(); ++i) args.at(i) = expr.input(static_cast<int>(i), operands[i].dtype());
  expr.apply(fn, args[0], args[1], args[2]);
  return map(std::move(expr), operands);
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Expr expr;
  expr.cast(expr.input(0, x.dtype()), dtype);
  return map(std::move(expr), {x});
}

Value reshape(Value x, Shape shape) {
  if (shape == x.shape()) return x;
  // Every bias comes this way, and need not wait for a pass of folding.
  const auto* known = x.as<Constant>();
  const auto is_size = [](const Dim& size) { return size.is_constant() && size.value() >= 0; };
  if (known != nullptr && std::ranges::all_of(shape, is_size) && product(shape) == known->value.count()) {
    return x.graph().add(Constant{known->value.reshaped(evaluate(shape)), known->dtype});
  }
  return x.graph().add(Reshape{std::move(shape)}, {x});
}

Value with_rank(Value x, int rank) {
  if (x.rank() > rank) fail("{} has more than {} axes", x.type().text(), rank);
  Shape shape = x.shape();
  shape.insert(shape.begin(), rank - x.rank(), 1);
  return reshape(x, std::move(shape));
}

Value transpose(Value x, const Ints& order) {
  Reindex op = unchanged(x);
  if (!std::ranges::is_permutation(order, op.follows)) {
    fail("[{}] is no order of the axes of {}", join(order, ", "), x.type().text());
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    op.shape[axis] = x.dim(order[axis]);
    op.follows[order[axis]] = axis;
  }
  return reindex(x, std::move(op));
}

Value slice(Value x, int64_t axis, const Dim& start, const Dim& length, int64_t step) {
  Reindex op = unchanged(x);
  op.shape.at(axis) = length;
  op.start[axis] = start;
  op.step[axis] = step;
  return reindex(x, std::move(op));
}

Value broadcast_to(Value x, const Shape& shape) {
  x = with_rank(x, static_cast<int>(shape.size()));
  Reindex op = unchanged(x);
  op.shape = shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == shape[axis]) continue;
    if (x.dim(axis) == 1) {
      op.follows[axis] = -1;
    } else {
      x.graph().require(Check::Relation::equal, x.dim(axis), shape[axis],
                        strf("{} must broadcast to {}", x.type().text(), describe(shape)));
    }
  }
  return reindex(x, std::move(op));
}

Value concat(const std::vector<Value>& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : parts.at(0).graph().add(Concat{axis}, parts);
}

Value reduce(Reduce::Kind kind, Value x, Ints axes) {
  std::ranges::sort(axes);
  return x.graph().add(Reduce{kind, std::move(axes)}, {x});
}

Value matmul(Value a, Value b) {
  if (a.dtype() != b.dtype()) fail("the inputs must have one type; add a Cast");
  if (a.rank() == 0 || b.rank() == 0) fail("a matrix product needs vectors or matrices, not a scalar");
  const bool row = a.rank() == 1;
  const bool column = b.rank() == 1;
  if (column) b = reshape(b, {b.dim(0), 1});
  const int rank = std::max({a.rank(), b.rank(), 2});
  const Value result = a.graph().add(MatMul{}, {with_rank(a, rank), with_rank(b, rank)});
  Shape shape = result.shape();
  if (row) shape.erase(shape.end() - 2);
  if (column) shape.pop_back();
  return cast(reshape(result, std::move(shape)), a.dtype());
}

std::optional<Ints> transposition(Value x) {
  const auto* op = x.as<Reindex>();
  if (op == nullptr || x.rank() != x.input(0).rank()) return std::nullopt;
  Ints order(x.rank(), -1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t to = op->follows[axis];
    if (to < 0 || order[to] >= 0 || op->start[axis] != 0 || op->step[axis] != 1 || x.dim(to) != x.input(0).dim(axis)) {
      return std::nullopt;
    }
    order[to] = axis;
  }
  return order;
}

}  // namespace kiln
