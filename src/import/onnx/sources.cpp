// Operators that make tensors from attributes and shapes, and the choice of a branch.
#include <algorithm>
#include <array>

#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

Tensor constant_value(Call& c) {
  if (c.has("value_float")) return Tensor::of_reals(DType::f32, {}, {c.real("value_float")});
  if (c.has("value_int")) return Tensor::of_integers(DType::i64, {}, {c.integer("value_int")});
  if (c.has("value_floats")) {
    const std::vector<double> values = c.reals("value_floats");
    return Tensor::of_reals(DType::f32, {std::ssize(values)}, values);
  }
  if (c.has("value_ints")) {
    const Ints values = c.integers("value_ints");
    return Tensor::of_integers(DType::i64, {std::ssize(values)}, values);
  }
  if (!c.has("value")) c.expect_all_read();  // Names the form that it has instead.
  return c.tensor("value");
}

Value constant_of_shape(Call& c) {
  const Tensor value = c.has("value") ? c.tensor("value") : Tensor::of_reals(DType::f32, {}, {0});
  return broadcast_to(constant(c.graph(), value.reshaped({})), c.sizes(c[0], "the shape"));
}

Value shape(Call& c) {
  const int64_t rank = c[0].rank();
  const auto bound = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  return sizes_tensor(c.graph(), sizes_between(c[0], bound(c.integer("start", 0)), bound(c.integer("end", rank))));
}

Value range(Call& c) {
  c.ignore({"stash_type"});
  const DType dtype = c[0].dtype();
  if (is_integer(dtype)) {
    const Dim start = c.size(c[0], "the start");
    const Dim span = c.size(c[1], "the limit") - start;
    const Dim step = c.size(c[2], "the step");
    const int64_t sign = known_at_most(c.graph(), step, -1) ? -1 : 1;
    c.graph().require(Check::Relation::at_most, 1, step * sign, "the step must keep one sign and not be 0");
    return cast(c.graph().add(Iota{known_max(c.graph(), ceil_div(span * sign, step * sign), 0), start, step}), dtype);
  }
  const Value start = widened(reshape(c[0], {}));
  const Value step = widened(reshape(c[2], {}));
  const Dim length = c.size(cast(apply(Fn::ceil, {(widened(c[1]) - start) / step}), DType::i64), "the length");
  return cast(start + cast(positions(c.graph(), known_max(c.graph(), length, 0)), start.dtype()) * step, dtype);
}

Value eye_like(Call& c) {
  expect_rank(c[0], 2, 2, "the input");
  const Value diagonal = positions(c.graph(), c[0].dim(1), 1, 2) - positions(c.graph(), c[0].dim(0), 0, 2);
  return cast(equal(diagonal, size_scalar(diagonal, c.integer("k", 0))), c.dtype("dtype", c[0].dtype()));
}

Values branch(Call& c) {
  c.ignore({"then_branch", "else_branch"});
  return c.inline_graph(c.fixed_flag(c[0], "the condition") ? "then_branch" : "else_branch");
}

constexpr auto table = std::to_array<Operator>({
    {"Constant", [](Call& c) { return constant(c.graph(), constant_value(c)); }},
    {"ConstantOfShape", constant_of_shape},
    {"EyeLike", eye_like},
    {"If", branch},
    {"Range", range},
    {"Shape", shape},
    {"Size", [](Call& c) { return reshape(sizes_tensor(c.graph(), {product(c[0].shape())}), {}); }},
});

}  // namespace

Family source_operators() { return table; }

}  // namespace kiln::onnx
