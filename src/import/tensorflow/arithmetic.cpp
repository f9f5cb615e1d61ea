// Elementwise operators, reductions and products.
#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "import/broadcast.h"
#include "import/einsum.h"
#include "import/tensorflow/channels.h"
#include "import/tensorflow/operators.h"

namespace kiln::tensorflow {
namespace {

/// Gives the formula a call whose inputs broadcast, and have their channels first if any had.
template <auto formula>
Value pointwise(Call& c) {
  static_cast<void>(c[0]);  // Fails if there is none.
  const Beneath operands(c.inputs);
  Call inner(c.node, stretched_together(operands.values), c.foresight, c.workspace);
  return operands.restored(formula(inner));
}

template <Fn fn>
Value applied(Call& c) {
  return arity(fn) == 1 ? apply(fn, {c[0]}) : apply(fn, {c[0], c[1]});
}

template <Fn fn>
constexpr auto plain = pointwise<applied<fn>>;

Value add_all(Call& c) {
  Value total = c[0];
  for (size_t i = 1; i < c.inputs.size(); ++i) total = total + c[i];
  return total;
}

Value floor_quotient(Call& c) {
  return is_floating(c[0].dtype()) ? floor(c[0] / c[1]) : (c[0] - apply(Fn::mod, {c[0], c[1]})) / c[1];
}

Value converted(Call& c) {
  if (c.flag("Truncate") && is_floating(c.dtype("DstT")) && size_of(c.dtype("DstT")) < size_of(c[0].dtype())) {
    fail("a cast that truncates is not supported; save the model with one that rounds");
  }
  return cast(c[0], c.dtype("DstT"));
}

Value is_zero(Value x) { return equal(x, scalar(x, 0)); }
Value squared(Value x) { return x * x; }
Value relu(Call& c) { return max(c[0], scalar(c[0], 0)); }
Value rounded_to_even(Call& c) { return is_floating(c[0].dtype()) ? apply(Fn::round, {c[0]}) : c[0]; }
Value complementary_error(Call& c) { return apply(Fn::erf, {-c[0]}) + 1; }

Value add_bias(Call& c) {
  expect_rank(c[0], 2, most_axes, "the input");
  expect_rank(c[1], 1, 1, "the bias");
  const Beneath operands({c[0], along_axis(c[1], c.has_channels_first() ? 1 : -1, c[0].rank())});
  return operands.restored(operands[0] + fitted_to(operands[1], operands[0]));
}

/// The first Select takes a vector of conditions as one for each row.
Value select_rows(Call& c) {
  const Value test = c[0].rank() == 1 && c[1].rank() > 1 ? along_axis(c[0], 0, c[1].rank()) : c[0];
  const Beneath operands({test, c[1], c[2]});
  const Values all = stretched_together(operands.values);
  return operands.restored(where(all[0], all[1], all[2]));
}

/// Rounds to the levels of a quantised type, whose range is nudged so that 0 is one of them.
Value fake_quantised(Call& c, Value least, Value greatest) {
  const int64_t bits = c.integer("num_bits", 8);
  if (bits < 2 || bits > 16) fail("\"num_bits\" must be from 2 to 16, not {}", bits);
  const double first = c.flag("narrow_range") ? 1 : 0;
  const auto last = static_cast<double>((1 << bits) - 1);
  const Value step = (greatest - least) / (last - first);
  const Value zero = floor(clamp(first - least / step, first, last) + 0.5);
  const Value lowest = (first - zero) * step;
  const Value inside = min(max(c[0], lowest), (last - zero) * step);
  return where(is_zero(step), scalar(step, 0), floor((inside - lowest) * (1 / step) + 0.5) * step + lowest);
}

template <Reduce::Kind kind>
Value reduced(Call& c) {
  Ints axes = c.fixed_integers(1, "the axes");
  for (int64_t& axis : axes) axis = resolve_axis(axis, c[0].rank());
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  if (axes.empty()) return c[0];
  const Beneath x({c[0]});
  Ints moved = axes;
  for (int64_t& axis : moved) axis = x.axis(axis);
  const Value result = x.restored(reduce(kind, x[0], moved));
  return c.flag("keep_dims") ? result : remove_axes(result, axes);
}

template <Reduce::Kind kind>
Value extreme_position(Call& c) {
  const int64_t axis = c.fixed_axis(1, c[0].rank());
  const Beneath x({c[0]});
  return remove_axes(x.restored(cast(reduce(kind, x[0], {x.axis(axis)}), c.dtype("output_type", DType::i64))), {axis});
}

template <Accumulate::Kind kind>
Value running_total(Call& c) {
  const int64_t axis = c.fixed_axis(1, c[0].rank());
  Value x = c.flag("reverse") ? reverse(c[0], axis) : c[0];
  if (c.flag("exclusive")) x = pad(x, axis, 1, -1, Border::constant, scalar(x, kind == Accumulate::Kind::sum ? 0 : 1));
  x = c.graph().add(Accumulate{kind, axis}, {x});
  return c.flag("reverse") ? reverse(x, axis) : x;
}

Value softmax_of_last_axis(Call& c) {
  const Beneath x({c[0]});
  const Softmax op{x.axis(resolve_axis(-1, c[0].rank())), c.node.op == "LogSoftmax"};
  return x.restored(c.graph().add(op, {x[0]}));
}

Value matrix_product(Call& c) {
  const bool batched = c.node.op != "MatMul";
  const auto factor = [&](size_t input, std::string_view transposed) {
    const Value x = c[input];
    expect_rank(x, 2, batched ? most_axes : 2, strf("input {}", input));
    return c.flag(transposed) ? swap_axes(x, x.rank() - 2, x.rank() - 1) : x;
  };
  const Value left = factor(0, batched ? "adj_x" : "transpose_a");
  const Values factors = stretched_together({left, factor(1, batched ? "adj_y" : "transpose_b")}, 2);
  if (c.dtype("Tout", left.dtype()) != left.dtype())
    fail("a product of another type than its factors is not supported; cast them first");
  return matmul(factors[0], factors[1]);
}

constexpr auto arithmetic_table = std::to_array<Operator>({
    {"Abs", plain<Fn::abs>},
    {"Acos", plain<Fn::acos>},
    {"Acosh", plain<Fn::acosh>},
    {"Add AddV2", plain<Fn::add>},
    {"AddN", pointwise<add_all>, "N"},
    {"All Min", reduced<Reduce::Kind::min>, "keep_dims"},
    {"Any Max", reduced<Reduce::Kind::max>, "keep_dims"},
    {"ArgMax", extreme_position<Reduce::Kind::arg_max>},
    {"ArgMin", extreme_position<Reduce::Kind::arg_min>},
    {"Asin", plain<Fn::asin>},
    {"Asinh", plain<Fn::asinh>},
    {"Atan", plain<Fn::atan>},
    {"Atanh", plain<Fn::atanh>},
    {"BatchMatMul BatchMatMulV2 BatchMatMulV3", matrix_product, "adj_x adj_y grad_x grad_y"},
    {"BiasAdd BiasAddV1", add_bias, "data_format"},
    {"BitwiseAnd LogicalAnd", plain<Fn::bit_and>},
    {"BitwiseOr LogicalOr", plain<Fn::bit_or>},
    {"BitwiseXor", plain<Fn::bit_xor>},
    {"Cast", pointwise<converted>, "Truncate"},
    {"Ceil", plain<Fn::ceil>},
    {"ClipByValue", pointwise<[](Call& c) { return max(min(c[0], c[2]), c[1]); }>},
    {"Cos", plain<Fn::cos>},
    {"Cosh", plain<Fn::cosh>},
    {"Cumprod", running_total<Accumulate::Kind::product>, "exclusive reverse"},
    {"Cumsum", running_total<Accumulate::Kind::sum>, "exclusive reverse"},
    {"Div RealDiv", plain<Fn::div>},
    {"DivNoNan", pointwise<[](Call& c) { return where(is_zero(c[1]), scalar(c[0], 0), c[0] / c[1]); }>},
    {"Einsum", [](Call& c) { return einsum(std::string(c.text("equation")), c.inputs); }, "equation N"},
    {"Elu", pointwise<[](Call& c) { return elu(c[0], 1); }>},
    {"Equal", plain<Fn::equal>, "incompatible_shape_error"},
    {"Erf", plain<Fn::erf>},
    {"Erfc", pointwise<complementary_error>},
    {"Exp", plain<Fn::exp>},
    {"Expm1", pointwise<[](Call& c) { return cast(exp_minus_1(widened(c[0])), c[0].dtype()); }>},
    {"FakeQuantWithMinMaxArgs", pointwise<[](Call& c) {
       return fake_quantised(c, scalar(c[0], c.real("min", -6)), scalar(c[0], c.real("max", 6)));
     }>,
     "min max num_bits narrow_range"},
    {"FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
     pointwise<[](Call& c) { return fake_quantised(c, c[1], c[2]); }>, "num_bits narrow_range"},
    {"Floor", plain<Fn::floor>},
    {"FloorDiv", pointwise<floor_quotient>},
    {"FloorMod", plain<Fn::mod>},
    {"Greater", pointwise<[](Call& c) { return c[1] < c[0]; }>},
    {"GreaterEqual", pointwise<[](Call& c) { return c[1] <= c[0]; }>},
    {"Inv Reciprocal", pointwise<[](Call& c) { return 1 / c[0]; }>},
    {"Invert LogicalNot", plain<Fn::bit_not>},
    {"IsFinite", pointwise<[](Call& c) { return abs(c[0]) < INFINITY; }>},
    {"IsInf", pointwise<[](Call& c) { return equal(abs(c[0]), scalar(c[0], INFINITY)); }>},
    {"IsNan", pointwise<[](Call& c) { return ~equal(c[0], c[0]); }>},
    {"LeakyRelu", pointwise<[](Call& c) { return leaky(c[0], scalar(c[0], c.real("alpha", 0.2F))); }>, "alpha"},
    {"Less", plain<Fn::less>},
    {"LessEqual", plain<Fn::less_equal>},
    {"Log", plain<Fn::log>},
    {"Log1p", pointwise<[](Call& c) { return cast(log_of_1_plus(widened(c[0])), c[0].dtype()); }>},
    {"LogSoftmax Softmax", softmax_of_last_axis},
    {"MatMul", matrix_product, "transpose_a transpose_b grad_a grad_b"},
    {"Maximum", plain<Fn::max>},
    {"Mean", reduced<Reduce::Kind::mean>, "keep_dims"},
    {"Minimum", plain<Fn::min>},
    {"Mod TruncateMod", plain<Fn::rem>},
    {"Mul", plain<Fn::mul>},
    {"MulNoNan", pointwise<[](Call& c) { return where(is_zero(c[1]), scalar(c[0], 0), c[0] * c[1]); }>},
    {"Neg", plain<Fn::neg>},
    {"NotEqual", pointwise<[](Call& c) { return ~equal(c[0], c[1]); }>, "incompatible_shape_error"},
    {"Pow", plain<Fn::pow>},
    {"Prod", reduced<Reduce::Kind::product>, "keep_dims"},
    {"Relu", pointwise<relu>},
    {"Relu6", pointwise<[](Call& c) { return clamp(c[0], 0, 6); }>},
    {"Rint Round", pointwise<rounded_to_even>},
    {"Rsqrt", pointwise<[](Call& c) { return 1 / sqrt(c[0]); }>},
    {"Select", select_rows},
    {"SelectV2", pointwise<[](Call& c) { return where(c[0], c[1], c[2]); }>},
    {"Selu", pointwise<[](Call& c) { return elu(c[0], 1.6732632423543772) * 1.0507009873554805; }>},
    {"Sigmoid", plain<Fn::sigmoid>},
    {"Sign", plain<Fn::sign>},
    {"Sin", plain<Fn::sin>},
    {"Sinh", plain<Fn::sinh>},
    {"Softplus", plain<Fn::softplus>},
    {"Softsign", pointwise<[](Call& c) { return c[0] / (abs(c[0]) + 1); }>},
    {"Sqrt", plain<Fn::sqrt>},
    {"Square", pointwise<[](Call& c) { return squared(c[0]); }>},
    {"SquaredDifference", pointwise<[](Call& c) { return squared(c[0] - c[1]); }>},
    {"Sub", plain<Fn::sub>},
    {"Sum", reduced<Reduce::Kind::sum>, "keep_dims"},
    {"Tan", plain<Fn::tan>},
    {"Tanh", plain<Fn::tanh>},
});

}  // namespace

Family arithmetic_operators() { return arithmetic_table; }

}  // namespace kiln::tensorflow
