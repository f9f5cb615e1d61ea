// Resize and Upsample.
#include <algorithm>
#include <array>

#include "import/onnx/operators.h"
#include "import/proofs.h"
#include "import/resizing.h"

namespace kiln::onnx {
namespace {

/// `region` holds the start and the end, as shares of the axis.
Value cropped_coordinates(const Scaling& scaling, const std::array<Value, 2>& region) {
  // A single position lies in the middle.
  const AxisLine share{2, 1 - min(scaling.to - 1, 1), max(scaling.to - 1, 1) * 2};
  const Value along = coordinates_of(region[0].graph(), share, scaling.to);
  return (region[0] + along * (region[1] - region[0])) * size_scalar(along, scaling.from - 1);
}

Value resize_by_filters(Call& c, const std::vector<Scaling>& scalings, const Sampling& settings) {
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
    if (by_sizes) {
      scalings.push_back(scaling_to(c[0], axes[i], p));
      continue;
    }
    c.graph().require(Check::Relation::at_most, 1, p, "scales must be positive");
    scalings.push_back({axes[i], from, floor_div(from * p, q), values[i]});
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

Value resized(Call& c, std::vector<Scaling> scalings, const Sampling& settings) {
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
  const Sampling settings{
      .mode = c.choice("mode", {"nearest", "linear", "cubic"}),
      .coordinates = c.choice("coordinate_transformation_mode",
                              {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                               "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      .rounding = c.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      .antialias = c.flag("antialias"),
      .exclude_outside = c.flag("exclude_outside"),
      .cubic_coefficient = c.real("cubic_coeff_a", -0.75F),
      .outside = c.real("extrapolation_value", 0)};
  if (!c.has_elements(1) && settings.crops()) fail("tf_crop_and_resize needs the input \"roi\"");
  const bool by_sizes = c.has_elements(3);
  if (c.has_elements(2) == by_sizes) fail("it needs either scales or sizes; export the model again");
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
