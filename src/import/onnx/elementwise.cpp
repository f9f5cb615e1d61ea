// Arithmetic, logic, casts and activations.
#include <array>
#include <cmath>

#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

template <Fn fn>
Value unary(Call& c) {
  return apply(fn, {c[0]});
}

template <Fn fn>
Value binary(Call& c) {
  return apply(fn, {c[0], c[1]});
}

template <Fn fn>
Value variadic(Call& c) {
  const Values all = c.inputs();
  Value total = all[0];
  for (size_t i = 1; i < all.size(); ++i) total = apply(fn, {total, all[i]});
  return total;
}

Value power(Call& c) {
  const Value base = c[0];
  const Value exponent = c[1];
  DType dtype = base.dtype();
  if (dtype != exponent.dtype()) {
    dtype = is_integer(dtype) && is_floating(exponent.dtype()) ? DType::f64 : computed_as(dtype);
  }
  return cast(apply(Fn::pow, {cast(base, dtype), cast(exponent, dtype)}), base.dtype());
}

Value convert(Call& c, DType dtype) {
  c.ignore({"saturate", "round_mode"});
  return cast(c[0], dtype);
}

/// A boolean is a byte of 0 or 1.
Value bit_cast(Call& c) {
  const DType dtype = c.dtype("to");
  const Value x = c[0].dtype() == DType::boolean ? cast(c[0], DType::u8) : c[0];
  return cast(c.graph().add(BitCast{dtype == DType::boolean ? DType::u8 : dtype}, {x}), dtype);
}

Value clip(Call& c) {
  Value x = c[0];
  const auto bound = [&](Fn fn, std::string_view name, size_t input) {
    if (c.opset() < 11 && c.has(name)) x = apply(fn, {x, scalar(x, c.real(name))});
    if (c.opset() >= 11 && c.has(input)) x = apply(fn, {x, reshape(c[input], {})});
  };
  bound(Fn::max, "min", 1);
  bound(Fn::min, "max", 2);
  return x;
}

Value is_infinite(Call& c) {
  const Value x = c[0];
  // Nothing equals NaN.
  return equal(x, scalar(x, c.flag("detect_positive", true) ? INFINITY : NAN)) |
         equal(x, scalar(x, c.flag("detect_negative", true) ? -INFINITY : NAN));
}

Value prelu(Call& c) {
  if (c.opset() < 7) fail("before opset 7 its slope is ambiguous; convert the model with onnx.version_converter");
  return leaky(c[0], fitted_to(c[1], c[0]));
}

Value celu(Call& c) {
  const double alpha = c.real("alpha", 1);
  return where(c[0] < 0, (exp(c[0] / alpha) - 1) * alpha, c[0]);
}

Value selu(Call& c) { return elu(c[0], c.real("alpha", 1.6732632F)) * c.real("gamma", 1.050701F); }

Value hard_sigmoid(Value x, double alpha, double beta) { return clamp(x * alpha + beta, 0, 1); }

Value gelu(Call& c) {
  return apply(c.choice("approximate", {"none", "tanh"}) == "none" ? Fn::gelu : Fn::gelu_tanh, {c[0]});
}

Value swish(Call& c) {
  const double alpha = c.real("alpha", 1);
  return alpha == 1 ? apply(Fn::silu, {c[0]}) : c[0] * apply(Fn::sigmoid, {c[0] * alpha});
}

Value shift(Call& c) {
  if (c.choice("direction", {"LEFT", "RIGHT"}) == "LEFT") return binary<Fn::shift_left>(c);
  const Value plain = binary<Fn::shift_right>(c);
  // A negative number fills with ones, however far it is shifted.
  return is_signed_integer(plain.dtype()) ? where(c[0] < 0, ~apply(Fn::shift_right, {~c[0], c[1]}), plain) : plain;
}

/// Some operators on real numbers take integers too, and truncate their result.
Value as_floating(Value x) { return is_floating(x.dtype()) ? x : cast(x, DType::f64); }

Value shrink(Call& c) {
  const Value x = as_floating(c[0]);
  const double bias = c.real("bias", 0);
  const double lambda = c.real("lambd", 0.5F);
  return cast(where(x < -lambda, x + bias, where(x > lambda, x - bias, 0)), c[0].dtype());
}

constexpr auto elementwise_table = std::to_array<Operator>({
    {"Abs", unary<Fn::abs>},
    {"Acos", unary<Fn::acos>},
    {"Acosh", unary<Fn::acosh>},
    {"Add", binary<Fn::add>},
    {"And", binary<Fn::bit_and>},
    {"Asin", unary<Fn::asin>},
    {"Asinh", unary<Fn::asinh>},
    {"Atan", unary<Fn::atan>},
    {"Atanh", unary<Fn::atanh>},
    {"BitCast", bit_cast},
    {"BitShift", shift},
    {"BitwiseAnd", binary<Fn::bit_and>},
    {"BitwiseNot", unary<Fn::bit_not>},
    {"BitwiseOr", binary<Fn::bit_or>},
    {"BitwiseXor", binary<Fn::bit_xor>},
    {"Cast", [](Call& c) { return convert(c, c.dtype("to")); }},
    {"CastLike", [](Call& c) { return convert(c, c[1].dtype()); }},
    {"Ceil", unary<Fn::ceil>},
    {"Celu", celu},
    {"Clip", clip},
    {"Cos", unary<Fn::cos>},
    {"Cosh", unary<Fn::cosh>},
    {"Div", binary<Fn::div>},
    {"Elu", [](Call& c) { return elu(c[0], c.real("alpha", 1)); }},
    {"Equal", binary<Fn::equal>},
    {"Erf", [](Call& c) { return cast(apply(Fn::erf, {as_floating(c[0])}), c[0].dtype()); }},
    {"Exp", unary<Fn::exp>},
    {"Expm1", [](Call& c) { return cast(exp_minus_1(widened(c[0])), c[0].dtype()); }},
    {"Floor", unary<Fn::floor>},
    {"GeGLU", [](Call& c) { return gelu(c) * c[1]; }},
    {"Gelu", gelu},
    {"Greater", [](Call& c) { return c[1] < c[0]; }},
    {"GreaterOrEqual", [](Call& c) { return c[1] <= c[0]; }},
    {"HardSigmoid", [](Call& c) { return hard_sigmoid(c[0], c.real("alpha", 0.2F), c.real("beta", 0.5F)); }},
    {"HardSwish", [](Call& c) { return c[0] * hard_sigmoid(c[0], 1.0 / 6, 0.5); }},
    {"IsInf", is_infinite},
    {"IsNaN", [](Call& c) { return ~equal(c[0], c[0]); }},
    {"LeakyRelu", [](Call& c) { return leaky(c[0], scalar(c[0], c.real("alpha", 0.01F))); }},
    {"Less", binary<Fn::less>},
    {"LessOrEqual", binary<Fn::less_equal>},
    {"Log", unary<Fn::log>},
    {"Log1p", [](Call& c) { return cast(log_of_1_plus(widened(c[0])), c[0].dtype()); }},
    {"Max", variadic<Fn::max>},
    {"Mean", [](Call& c) { return variadic<Fn::add>(c) / static_cast<double>(c.inputs().size()); }},
    {"Min", variadic<Fn::min>},
    {"Mish", unary<Fn::mish>},
    {"Mod", [](Call& c) { return apply(c.flag("fmod") ? Fn::rem : Fn::mod, {c[0], c[1]}); }},
    {"Mul", binary<Fn::mul>},
    {"Neg", unary<Fn::neg>},
    {"Not", unary<Fn::bit_not>},
    {"Or", binary<Fn::bit_or>},
    {"PRelu", prelu},
    {"Pow", power},
    {"Reciprocal", [](Call& c) { return 1 / c[0]; }},
    {"Relu", [](Call& c) { return max(c[0], scalar(c[0], 0)); }},
    {"Round", unary<Fn::round>},
    {"Selu", selu},
    {"Shrink", shrink},
    {"Sigmoid", unary<Fn::sigmoid>},
    {"Sign", unary<Fn::sign>},
    {"Sin", unary<Fn::sin>},
    {"Sinh", unary<Fn::sinh>},
    {"Softplus", unary<Fn::softplus>},
    {"Softsign", [](Call& c) { return c[0] / (abs(c[0]) + 1); }},
    {"Sqrt", unary<Fn::sqrt>},
    {"Sub", binary<Fn::sub>},
    {"Sum", variadic<Fn::add>},
    {"SwiGLU", [](Call& c) { return swish(c) * c[1]; }},
    {"Swish", swish},
    {"Tan", unary<Fn::tan>},
    {"Tanh", unary<Fn::tanh>},
    {"ThresholdedRelu", [](Call& c) { return where(c[0] > c.real("alpha", 1), c[0], 0); }},
    {"Where", [](Call& c) { return where(c[0], c[1], c[2]); }},
    {"Xor", binary<Fn::bit_xor>},
});

}  // namespace

Family elementwise_operators() { return elementwise_table; }

}  // namespace kiln::onnx
