// Quantised operators, as exact formulas.
#include <algorithm>
#include <array>

#include "graph/byte_products.h"
#include "import/onnx/operators.h"
#include "import/onnx/windows.h"

namespace kiln::onnx {
namespace {

/// A scale or a zero point, for the whole of `x` or for each place along one axis.
Value along(Value parameter, Value x, int64_t axis) {
  if (product(parameter.shape()) == 1) return reshape(parameter, {});
  return fitted_to(parameter.rank() == 1 ? along_axis(parameter, axis, x.rank()) : parameter, x);
}

/// As `along`, with the node's axis and blocks.
Value parameter_for(Call& c, size_t input) {
  const Value x = c[0];
  const int64_t axis = c.integer("axis", 1);
  if (c.integer("block_size", 0) == 0) return along(c[input], x, axis);
  const Value place = positions(c.graph(), x.dim(resolve_axis(axis, x.rank())));
  const int64_t block = c.positive("block_size");
  const Value parameter = c[input];
  expect_rank(parameter, x.rank(), x.rank(), "a scale or zero point of blocks");
  c.graph().require(Check::Relation::equal, parameter.dim(axis), ceil_div(x.dim(axis), block),
                    "each block needs one scale");
  return fitted_to(gather(parameter, place / size_scalar(place, block), resolve_axis(axis, x.rank())), x);
}

/// The cast saturates.
Value quantized(Value steps, Value zero_point, DType dtype) {
  const Value whole = apply(Fn::round, {widened(steps)});
  return cast(zero_point ? whole + cast(zero_point, whole.dtype()) : whole, dtype);
}

Value quantize(Call& c) {
  c.ignore({"saturate"});
  const Value zero_point = c.has(2) ? parameter_for(c, 2) : Value();
  const DType dtype = c.dtype("output_dtype", zero_point ? zero_point.dtype() : DType::u8);
  const DType precision = c.dtype("precision", is_floating(c[1].dtype()) ? c[1].dtype() : DType::f32);
  return quantized(cast(c[0], precision) / cast(parameter_for(c, 1), precision), zero_point, dtype);
}

Value dequantize(Call& c) {
  Value steps = cast(c[0], DType::f32);
  if (c.has(2)) steps = steps - cast(parameter_for(c, 2), DType::f32);
  return cast(steps * cast(parameter_for(c, 1), DType::f32), c.dtype("output_dtype", c[1].dtype()));
}

Values quantize_dynamically(Call& c) {
  const Value x = c[0];
  const auto extreme = [&](Reduce::Kind kind) { return reshape(reduce(kind, x, axes_between(0, x.rank())), {}); };
  const Value least = min(extreme(Reduce::Kind::min), scalar(x, 0));
  const Value span = max(extreme(Reduce::Kind::max), scalar(x, 0)) - least;
  const Value scale = where(span > 0, span / 255, 1);
  const Value zero_point = quantized(-least / scale, {}, DType::u8);
  return {quantized(x / scale, zero_point, DType::u8), scale, zero_point};
}

/// An input with its zero point, which may vary along `axis`.
ByteFactor factor_of(Call& c, size_t input, size_t zero_point, int64_t axis) {
  return {c[input], c.has(zero_point) ? along(c[zero_point], c[input], axis) : Value()};
}

Value centred(const ByteFactor& factor, DType dtype) {
  const Value x = cast(factor.bytes, dtype);
  return factor.zero_point ? x - cast(factor.zero_point, dtype) : x;
}

/// Whether it has bytes, with one zero point for each sum. The sums run along `axes`.
bool suits_byte_kernels(const ByteFactor& factor, const Ints& axes) {
  if (!is_byte(factor.bytes.dtype()) || factor.bytes.rank() < 2) return false;
  return !factor.zero_point || std::ranges::all_of(axes, [&](int64_t axis) {
    return with_rank(factor.zero_point, factor.bytes.rank()).dim(axis) == 1;
  });
}

Value integer_product(Call& c, size_t b, size_t b_zero_point) {
  const ByteFactor left = factor_of(c, 0, 2, -2);
  const ByteFactor right = factor_of(c, b, b_zero_point, -1);
  if (suits_byte_kernels(left, {-1}) && suits_byte_kernels(right, {-2})) return multiply_bytes(left, right);
  return matmul(centred(left, DType::i32), centred(right, DType::i32));
}

Value integer_convolution(Call& c, size_t weights, size_t weights_zero_point) {
  const ByteFactor x = factor_of(c, 0, 2, 1);
  const ByteFactor w = factor_of(c, weights, weights_zero_point, 0);
  if (suits_byte_kernels(x, axes_between(0, x.bytes.rank())) &&
      suits_byte_kernels(w, axes_between(1, w.bytes.rank()))) {
    const auto [op, filters] = convolution_of(c, x.bytes, w.bytes);
    return convolve_bytes(op, x, {filters, w.zero_point});
  }
  // Doubles hold every such sum.
  return cast(convolve(c, centred(x, DType::f64), centred(w, DType::f64)), DType::i32);
}

Value requantized(Call& c, Value sums, int64_t input_axis, int64_t weights_axis) {
  const auto scale = [&](size_t input, int64_t axis) { return cast(along(c[input], sums, axis), DType::f32); };
  const Value factor = scale(1, input_axis) * scale(4, weights_axis) / scale(6, input_axis);
  return quantized(cast(sums, DType::f32) * factor, along(c[7], sums, input_axis), c[7].dtype());
}

Value quantized_convolution(Call& c) {
  const Value sums = integer_convolution(c, 3, 5);
  return requantized(c, c.has(8) ? sums + along(c[8], sums, 1) : sums, 1, 1);
}

constexpr auto quantize_table = std::to_array<Operator>({
    {"ConvInteger", [](Call& c) { return integer_convolution(c, 1, 3); }},
    {"DequantizeLinear", dequantize},
    {"DynamicQuantizeLinear", quantize_dynamically},
    {"MatMulInteger", [](Call& c) { return integer_product(c, 1, 3); }},
    {"QLinearConv", quantized_convolution},
    {"QLinearMatMul", [](Call& c) { return requantized(c, integer_product(c, 3, 5), -2, -1); }},
    {"QuantizeLinear", quantize},
});

}  // namespace

Family quantize_operators() { return quantize_table; }

}  // namespace kiln::onnx
