// Resize and Upsample.
#include <algorithm>
#include <array>
#include <numeric>

#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

struct Settings {
  std::string_view mode;
  std::string_view coordinates = "asymmetric";
  std::string_view rounding;  ///< Empty before opset 11.
  bool antialias = false;
  bool exclude_outside = false;
  double cubic_coefficient = 0;
  double outside = 0;

  bool crops() const { return coordinates == "tf_crop_and_resize"; }
};

/// One axis that changes.
struct Scaling {
  int64_t axis = 0;
  Dim from, to;
  Fraction scale;

  bool may_shrink() const { return !provably_at_most(scale.denominator, scale.numerator); }
};

/// Output position o lies at (o * step + offset) / divisor in the input.
struct Line {
  Dim step, offset, divisor;
};

Line line_of(const Scaling& scaling, std::string_view coordinates) {
  const auto& [p, q] = scaling.scale;
  if (coordinates == "asymmetric") return {q, 0, p};
  if (coordinates == "align_corners") return {scaling.from - 1, 0, max(scaling.to - 1, 1)};
  Dim offset = q - p;
  if (coordinates == "tf_half_pixel_for_nn") offset = q;
  if (coordinates == "half_pixel_symmetric") offset += scaling.from * p - scaling.to * q;
  if (coordinates == "pytorch_half_pixel") offset *= min(max(scaling.to - 1, 0), 1);
  return {q * 2, offset, p * 2};
}

/// Moves the line so that its floor is the nearest position.
Line rounded(const Graph& graph, const Line& line, const Scaling& scaling, std::string_view rounding) {
  if (rounding == "floor") return line;
  if (rounding.starts_with("round")) {
    return {line.step * 2, line.offset * 2 + line.divisor - (rounding == "round_prefer_floor" ? 1 : 0),
            line.divisor * 2};
  }
  // The old operators round up when they shrink.
  const Dim up =
      rounding == "ceil" ? 1 : whether_at_most(graph, scaling.scale.numerator + 1, scaling.scale.denominator);
  return {line.step, line.offset + (line.divisor - 1) * up, line.divisor};
}

Value resize_directly(Value x, const std::vector<Scaling>& scalings, const Settings& settings) {
  Resize op{x.shape(), Shape(x.rank(), 1), Shape(x.rank(), 0), Shape(x.rank(), 1), settings.mode == "linear"};
  for (const Scaling& scaling : scalings) {
    Line line = line_of(scaling, settings.coordinates);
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

/// In f64, as all coordinates here are.
Value coordinates_of(Graph& graph, const Line& line, const Dim& length) {
  const Value numerators = cast(graph.add(Iota{length, line.offset, line.step}), DType::f64);
  return numerators / size_scalar(numerators, line.divisor);
}

/// `region` holds the start and the end, as shares of the axis.
Value cropped_coordinates(const Scaling& scaling, const std::array<Value, 2>& region) {
  // A single position lies in the middle.
  const Line share{2, 1 - min(scaling.to - 1, 1), max(scaling.to - 1, 1) * 2};
  const Value along = coordinates_of(region[0].graph(), share, scaling.to);
  return (region[0] + along * (region[1] - region[0])) * size_scalar(along, scaling.from - 1);
}

Value nearest_position(Value at, std::string_view rounding) {
  if (rounding == "round_prefer_floor") return apply(Fn::ceil, {at - 0.5});
  if (rounding == "round_prefer_ceil") return floor(at + 0.5);
  return apply(rounding == "ceil" ? Fn::ceil : Fn::floor, {at});
}

/// A weighted sum of the neighbours of each coordinate, for what the Resize operator cannot do.
Value filtered(Value x, Value at, const Scaling& scaling, const Settings& settings) {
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

Value resize_by_filters(Call& c, const std::vector<Scaling>& scalings, const Settings& settings) {
  const DType dtype = c[0].dtype();
  const bool blends = settings.mode != "nearest";
  Value x = blends ? cast(c[0], is_floating(dtype) ? computed_as(dtype) : DType::f32) : c[0];
  const int64_t count = std::ssize(scalings);
  Value outside;
  for (int64_t i = 0; i < count; ++i) {
    const Scaling& scaling = scalings[i];
    if (!settings.crops()) {
      x = filtered(x, coordinates_of(c.graph(), line_of(scaling, settings.coordinates), scaling.to), scaling, settings);
      continue;
    }
    const Value region = cast(reshape(c[1], {2 * count}), DType::f64);
    const Value at = cropped_coordinates(scaling, {slice(region, 0, i, 1), slice(region, 0, count + i, 1)});
    const Value beyond = along_axis((at < 0) | (size_scalar(at, scaling.from - 1) < at), scaling.axis, x.rank());
    outside = outside ? outside | beyond : beyond;
    x = filtered(x, at, scaling, settings);
  }
  if (outside) x = where(outside, scalar(x, settings.outside), x);
  return cast(blends && !is_floating(dtype) ? apply(Fn::round, {x}) : x, dtype);
}

std::vector<Fraction> sizes_for(Call& c, const Ints& axes, Value list) {
  list = c.integer_list(list, "the sizes");
  if (product(list.shape()) != std::ssize(axes))
    fail("{} axes need as many sizes, not {}", axes.size(), list.type().text());
  Shape usual;
  for (const int64_t axis : axes) usual.push_back(c[0].dim(axis));
  std::vector<Fraction> sizes;
  for (const Dim& size : c.foresight().measure(list, std::vector(axes.size(), any_count), usual))
    sizes.push_back({size});
  return sizes;
}

std::vector<Scaling> scalings_of(Call& c, const Ints& axes, Value target, bool by_sizes) {
  const std::vector<Fraction> values = by_sizes ? sizes_for(c, axes, target) : c.fractions(target, "the scales");
  if (values.size() != axes.size()) fail("{} axes need as many scales or sizes, not {}", axes.size(), values.size());
  std::vector<Scaling> scalings;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim from = c[0].dim(axes[i]);
    const auto& [p, q] = values[i];
    if (by_sizes && p == from) {
      scalings.push_back({axes[i], from, from, {1}});
      continue;
    }
    if (by_sizes && !known_at_most(c.graph(), 1, min(p, from))) {
      // An axis may be or become empty, and then any scale will do.
      c.graph().require(Check::Relation::at_most, min(p, 1), from, "an empty axis cannot grow");
      scalings.push_back({axes[i], from, p, {max(p, 1), max(from, 1)}});
      continue;
    }
    c.graph().require(Check::Relation::at_most, 1, p, "scales must be positive");
    scalings.push_back(by_sizes ? Scaling{axes[i], from, p, Fraction::in_lowest_terms(p, from)}
                                : Scaling{axes[i], from, floor_div(from * p, q), values[i]});
  }
  return scalings;
}

/// Gives every axis the least or the greatest of the scales.
void keep_aspect_ratio(const Graph& graph, std::vector<Scaling>& scalings, bool least) {
  if (scalings.empty()) return;
  Fraction scale = scalings[0].scale;
  for (const Scaling& scaling : scalings) {
    const Dim ours = scale.numerator * scaling.scale.denominator;
    const Dim theirs = scaling.scale.numerator * scale.denominator;
    scale = Fraction::in_lowest_terms((least ? known_min : known_max)(graph, ours, theirs),
                                      scale.denominator * scaling.scale.denominator);
  }
  for (Scaling& scaling : scalings) {
    scaling.scale = scale;
    scaling.to = floor_div(scaling.from * scale.numerator * 2 + scale.denominator, scale.denominator * 2);
  }
}

Value resized(Call& c, std::vector<Scaling> scalings, const Settings& settings) {
  std::erase_if(scalings, [&](const Scaling& each) {
    return !settings.crops() && each.scale.numerator == each.scale.denominator && each.to == each.from;
  });
  const bool smooths = settings.antialias && std::ranges::any_of(scalings, &Scaling::may_shrink);
  const bool direct =
      settings.mode == "nearest" || (settings.mode == "linear" && !smooths && is_floating(c[0].dtype()));
  return direct && !settings.crops() ? resize_directly(c[0], scalings, settings)
                                     : resize_by_filters(c, scalings, settings);
}

Value upsample(Call& c) {
  const std::vector<double> listed = c.opset() < 9 ? c.reals("scales") : std::vector<double>{};
  const Value scales =
      c.opset() < 9 ? constant(c.graph(), Tensor::of_reals(DType::f32, {std::ssize(listed)}, listed)) : c[1];
  const bool nearest = c.choice("mode", {"nearest", "linear", "bilinear"}) == "nearest";
  return resized(c, scalings_of(c, axes_between(0, c[0].rank()), scales, false),
                 {.mode = nearest ? "nearest" : "linear"});
}

Value resize(Call& c) {
  if (c.opset() < 11) return upsample(c);
  const Settings settings{
      .mode = c.choice("mode", {"nearest", "linear", "cubic"}),
      .coordinates = c.choice("coordinate_transformation_mode",
                              {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                               "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      .rounding = c.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      .antialias = c.flag("antialias"),
      .exclude_outside = c.flag("exclude_outside"),
      .cubic_coefficient = c.real("cubic_coeff_a", -0.75F),
      .outside = c.real("extrapolation_value", 0)};
  // An input that is left out may also be an empty tensor.
  const auto given = [&](size_t input) { return c.has(input) && product(c[input].shape()) != 0; };
  if (!given(1) && settings.crops()) fail("tf_crop_and_resize needs the input \"roi\"");
  const bool by_sizes = given(3);
  if (given(2) == by_sizes) fail("it needs either scales or sizes; export the model again");
  const Ints axes = resolve_axes(c.integers("axes", axes_between(0, c[0].rank())), c[0].rank());
  std::vector<Scaling> scalings = scalings_of(c, axes, c[by_sizes ? 3 : 2], by_sizes);
  const std::string_view policy = c.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (by_sizes && policy != "stretch") keep_aspect_ratio(c.graph(), scalings, policy == "not_larger");
  return resized(c, std::move(scalings), settings);
}

constexpr auto resize_table = std::to_array<Operator>({{"Resize", resize}, {"Upsample", upsample}});

}  // namespace

Family resize_operators() { return resize_table; }

}  // namespace kiln::onnx
