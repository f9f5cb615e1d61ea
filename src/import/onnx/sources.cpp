// Operators that make tensors from attributes and shapes.
#include <algorithm>
#include <array>

#include "import/onnx/operators.h"
#include "import/proofs.h"

namespace kiln::onnx {
namespace {

/// To tune for, where data decides.
constexpr int64_t usual_length = 64;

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
  if (c.has("sparse_value")) return c.sparse_tensor("sparse_value");
  if (c.has("value_string") || c.has("value_strings")) {
    refuse("strings are not supported; turn the text into integers before the model");
  }
  if (!c.has("value")) c.expect_all_read();  // Names the form that it has instead.
  return c.tensor("value");
}

Value constant_of_shape(Call& c) {
  const Tensor value = c.has("value") ? c.tensor("value") : Tensor::of_reals(DType::f32, {}, {0});
  const Dim usual = provably_at_most(product(c[0].shape()), 2) ? usual_length : 4;
  return broadcast_to(constant(c.graph(), value.reshaped({})), c.sizes(c[0], "the shape", any_count, usual));
}

Value shape(Call& c) {
  const int64_t rank = c[0].rank();
  const auto bound = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  return sizes_tensor(c.graph(), sizes_between(c[0], bound(c.integer("start", 0)), bound(c.integer("end", rank))));
}

/// As an Iota, if the start, the limit and the step's sign are known.
Value known_range(Call& c) {
  const auto known = [&](size_t input) { return c.foresight().partly(reshape(c[input], {}))[0]; };
  const std::optional<Dim> start = known(0);
  const std::optional<Dim> step = known(2);
  // A plain count is measured as it is, since other nodes are likely to use it too.
  const bool counts = start == Dim(0) && step == Dim(1);
  const std::optional<Dim> limit = counts ? c.size(c[1], "the limit", any_amount, usual_length) : known(1);
  if (!start || !limit || !step) return {};
  if (*step == 0) fail("the step cannot be 0");
  const int64_t sign = known_at_most(c.graph(), *step, -1) ? -1 : 1;
  if (!known_at_most(c.graph(), 1, *step * sign)) return {};
  return c.graph().add(Iota{known_max(c.graph(), ceil_div((*limit - *start) * sign, *step * sign), 0), *start, *step});
}

Value range(Call& c) {
  c.ignore({"stash_type"});
  const DType dtype = c[0].dtype();
  const bool whole = is_integer(dtype);
  if (const Value iota = whole ? known_range(c) : Value()) return cast(iota, dtype);
  const auto number = [&](size_t input) {
    return cast(reshape(c[input], {}), whole ? DType::i64 : computed_as(dtype));
  };
  const Value start = number(0);
  const Value step = number(2);
  const Value span = number(1) - start;
  const Value steps = whole ? (span + step - apply(Fn::sign, {step})) / step : apply(Fn::ceil, {span / step});
  const Value count = max(cast(steps, DType::i64), constant(c.graph(), Tensor::of_integers(DType::i64, {}, {0})));
  // A step of 0 gives a length that is refused.
  const Dim length =
      c.size(where(equal(step, scalar(step, 0)), scalar(count, -1), count), "the length", any_count, usual_length);
  return cast(start + cast(positions(c.graph(), length), start.dtype()) * step, dtype);
}

Value eye_like(Call& c) {
  expect_rank(c[0], 2, 2, "the input");
  const Value diagonal = positions(c.graph(), c[0].dim(1), 1, 2) - positions(c.graph(), c[0].dim(0), 0, 2);
  return cast(equal(diagonal, size_scalar(diagonal, c.integer("k", 0))), c.dtype("dtype", c[0].dtype()));
}

constexpr auto sources_table = std::to_array<Operator>({
    {"Constant", [](Call& c) { return constant(c.graph(), constant_value(c)); }},
    {"ConstantOfShape", constant_of_shape},
    {"EyeLike", eye_like},
    {"Range", range},
    {"Shape", shape},
    {"Size", [](Call& c) { return reshape(sizes_tensor(c.graph(), {product(c[0].shape())}), {}); }},
});

}  // namespace

Family source_operators() { return sources_table; }

}  // namespace kiln::onnx
