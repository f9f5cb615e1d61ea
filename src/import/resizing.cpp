#include "import/resizing.h"

#include <numeric>

#include "import/formulas.h"
#include "import/proofs.h"

namespace kiln {
namespace {

/// Moves the line so that its floor is the nearest position.
AxisLine rounded(const Graph& graph, const AxisLine& line, const Scaling& scaling, std::string_view rounding) {
  if (rounding == "floor") return line;
  if (rounding.starts_with("round")) {
    return {line.step * 2, line.offset * 2 + line.divisor - (rounding == "round_prefer_floor" ? 1 : 0),
            line.divisor * 2};
  }
  // ONNX's old operators round up when they shrink.
  const Dim up =
      rounding == "ceil" ? 1 : whether_at_most(graph, scaling.scale.numerator + 1, scaling.scale.denominator);
  return {line.step, line.offset + (line.divisor - 1) * up, line.divisor};
}

Value nearest_position(Value at, std::string_view rounding) {
  if (rounding == "round_prefer_floor") return apply(Fn::ceil, {at - 0.5});
  if (rounding == "round_prefer_ceil") return floor(at + 0.5);
  return apply(rounding == "ceil" ? Fn::ceil : Fn::floor, {at});
}

}  // namespace

Scaling scaling_to(Value x, int64_t axis, const Dim& size) {
  const Dim& from = x.dim(axis);
  if (size == from) return {axis, from, from, {1}};
  if (known_at_most(x.graph(), 1, min(size, from))) return {axis, from, size, Fraction::in_lowest_terms(size, from)};
  // An axis may be or become empty, and then any scale will do.
  x.graph().require(Check::Relation::at_most, min(size, 1), from, "an empty axis cannot grow");
  return {axis, from, size, {max(size, 1), max(from, 1)}};
}

AxisLine line_of(const Scaling& scaling, std::string_view coordinates) {
  const auto& [p, q] = scaling.scale;
  if (coordinates == "asymmetric") return {q, 0, p};
  if (coordinates == "align_corners") return {scaling.from - 1, 0, max(scaling.to - 1, 1)};
  Dim offset = q - p;
  if (coordinates == "tf_half_pixel_for_nn") offset = q;
  if (coordinates == "half_pixel_symmetric") offset += scaling.from * p - scaling.to * q;
  if (coordinates == "pytorch_half_pixel") offset *= min(max(scaling.to - 1, 0), 1);
  return {q * 2, offset, p * 2};
}

Value coordinates_of(Graph& graph, const AxisLine& line, const Dim& length) {
  const Value numerators = cast(graph.add(Iota{length, line.offset, line.step}), DType::f64);
  return numerators / size_scalar(numerators, line.divisor);
}

Value resize_directly(Value x, const std::vector<Scaling>& scalings, const Sampling& settings) {
  Resize op{x.shape(), Shape(x.rank(), 1), Shape(x.rank(), 0), Shape(x.rank(), 1), settings.mode == "linear"};
  for (const Scaling& scaling : scalings) {
    AxisLine line = line_of(scaling, settings.coordinates);
    if (!op.linear) line = rounded(x.graph(), line, scaling, settings.rounding);
    int64_t common = std::gcd(line.step.known_factor(), line.divisor.known_factor());
    if (op.linear) common = std::gcd(common, line.offset.known_factor());
    op.shape[scaling.axis] = scaling.to;
    op.step[scaling.axis] = floor_div(line.step, common);
    op.offset[scaling.axis] = floor_div(line.offset, common);
    op.divisor[scaling.axis] = floor_div(line.divisor, common);
  }
  return scalings.empty() ? x : x.graph().add(op, {x});
}

Value filtered(Value x, Value at, const Scaling& scaling, const Sampling& settings) {
  const auto inside = [&](Value position) {
    return min(max(position, scalar(at, 0)), size_scalar(at, scaling.from - 1));
  };
  const auto read = [&](Value position) { return gather(x, cast(inside(position), DType::i64), scaling.axis); };
  if (settings.mode == "nearest") return read(nearest_position(at, settings.rounding));

  // Against aliasing, the filter widens by as much as the axis shrinks.
  const auto& [p, q] = scaling.scale;
  const Fraction width = settings.antialias ? Fraction{max(p, q), p} : Fraction{1};
  const Dim reach = ceil_div(width.numerator * (settings.mode == "cubic" ? 2 : 1), width.denominator);
  at = insert_axes(at, {1});
  const Value taps = floor(at) + cast(x.graph().add(Iota{reach * 2, 1 - reach}), DType::f64);
  const Value distance = abs(taps - at) * size_scalar(at, width.denominator) / size_scalar(at, width.numerator);
  Value weights =
      settings.mode == "cubic" ? cubic_weight(distance, settings.cubic_coefficient) : max(1 - distance, scalar(at, 0));
  if (settings.exclude_outside) weights = where(equal(taps, inside(taps)), weights, 0);
  weights = cast(weights / sum(weights, {1}), x.dtype());
  weights = reshape(weights, weights.shape() + Shape(x.rank() - scaling.axis - 1, 1));
  return remove_axes(sum(read(taps) * weights, {scaling.axis + 1}), {scaling.axis + 1});
}

}  // namespace kiln
