#include <algorithm>
#include <cmath>

#include "optimize/rules/rules.h"
#include "optimize/rules/values.h"

namespace kiln::rules {
namespace {

using Reals = std::vector<double>;

constexpr int longest_chain = 8;

/// A Map that adds, subtracts, multiplies or divides by a constant.
struct Link {
  Fn fn;
  Value operand, constant;
  bool constant_first;
};

std::optional<Link> link_of(Value x) {
  const auto [fn, args] = call_of(x);
  if (fn < Fn::add || fn > Fn::div) return {};
  for (const int side : {1, 0}) {
    const bool fixed = known(args.at(side)) || number(args.at(side));
    if (fixed && args.at(1 - side).shape() == x.shape() && (side == 1 || fn != Fn::div)) {
      return Link{fn, args.at(1 - side), args.at(side), side == 0};
    }
  }
  return {};
}

/// The axis of its input that a transposing view shows as `axis`, or -1.
int64_t axis_behind(Value view, int64_t axis) {
  const auto* op = view.as<Reindex>();
  if (op == nullptr || product(view.shape()) != product(view.input(0).shape())) return -1;
  const auto from = std::ranges::find(op->follows, axis) - op->follows.begin();
  if (from == std::ssize(op->follows)) return -1;
  return op->start[from] == 0 && op->step[from] == 1 && view.input(0).dim(from) == view.dim(axis) ? from : -1;
}

/// A value as views(base) * scale + shift, with one scale and one shift for each position along an axis.
struct Affine {
  /// Takes in as many nodes as it can; all but `x` itself must have no other use.
  Affine(Value x, int64_t axis, const Usage& usage) : base(x), scale(x.dim(axis).value(), 1), shift(scale.size(), 0) {
    Value at = x;
    std::vector<Value> passed;
    for (int depth = 0; depth < longest_chain && (at == x || usage.used_once(at)); ++depth) {
      if (const int64_t behind = axis_behind(at, axis); behind >= 0) {
        passed.push_back(at);
        at = at.input(0);
        axis = behind;
        continue;
      }
      const auto link = link_of(at);
      if (!link || !varies_only_along(link->constant, axis)) break;
      take(*link);
      base = at = link->operand;
      views = passed;
      ++links;
    }
  }

  void take(const Link& link) {
    const auto uniform = number(link.constant);
    const Tensor values = uniform ? Tensor() : tensor_of(link.constant, DType::f64);
    for (size_t i = 0; i < scale.size(); ++i) {
      const double c = uniform ? *uniform : values.values<double>()[values.count() == 1 ? 0 : i];
      if (link.fn == Fn::mul || link.fn == Fn::div) {
        scale[i] = link.fn == Fn::mul ? scale[i] * c : scale[i] / c;
      } else {
        shift[i] += scale[i] * (link.fn == Fn::sub && !link.constant_first ? -c : c);
        if (link.fn == Fn::sub && link.constant_first) scale[i] = -scale[i];
      }
    }
  }

  bool scales() const {
    return std::ranges::any_of(scale, [](double factor) { return factor != 1; });
  }
  bool shifts() const {
    return std::ranges::any_of(shift, [](double term) { return term != 0; });
  }

  Value base;
  std::vector<Value> views;  ///< Outermost first.
  Reals scale, shift;
  int links = 0;
};

/// NaN counts as infinite.
double largest(std::span<const double> values) {
  double most = 0;
  for (const double value : values) most = std::max(most, std::isnan(value) ? HUGE_VAL : std::fabs(value));
  return most;
}

/// Whether the new weights and bias are sure to be finite in the product's type.
bool stays_in_range(const Affine& affine, Value weights) {
  if (weights.dtype() != DType::f16) return std::max(largest(affine.scale), largest(affine.shift)) < 1e18;
  if (!(largest(affine.shift) <= largest_f16)) return false;
  if (!affine.scales()) return true;
  return largest(affine.scale) * largest(tensor_of(weights, DType::f64).values<double>()) <= largest_f16;
}

Value along(Value like, DType dtype, int64_t axis, const Reals& values) {
  Ints shape(like.rank(), 1);
  shape[axis] = std::ssize(values);
  return constant(like.graph(), Tensor::of_reals(dtype, shape, values));
}

/// Scales the channels that run along `axis` of the weights. If that is axis 1 of grouped filters, it holds the
/// channels of one group, and axis 0 says which.
Value scaled_weights(Value weights, int64_t axis, int64_t groups, const Reals& scale) {
  const DType dtype = computed_as(weights.dtype());
  const Value wide = cast(weights, dtype);
  if (groups == 1) return cast(wide * along(weights, dtype, axis, scale), weights.dtype());
  const Ints sizes = evaluate(weights.shape());
  const Value grouped =
      reshape(wide, {groups, sizes[0] / groups, sizes[1], element_count({sizes.begin() + 2, sizes.end()})});
  const Value factors = constant(weights.graph(), Tensor::of_reals(dtype, {groups, 1, sizes[1], 1}, scale));
  return cast(reshape(grouped * factors, weights.shape()), weights.dtype());
}

/// (product(x, w) + b) * s + t  →  product(x, w * s) + (b * s + t)
Rewrite fold_after_product(Value x, const Usage& usage) {
  Value host = x;
  for (int depth = 0; depth < longest_chain; ++depth) {
    if (const auto link = link_of(host)) host = link->operand;
  }
  const int64_t axis = channel_axis(host);
  if (host == x || axis < 0 || !host.dim(axis).is_constant()) return {};
  const Affine affine(x, axis, usage);
  if (affine.base != host || (!affine.scales() && affine.links < 2)) return {};
  Value weights = host.input(1);
  if (affine.scales() && !known(weights)) return {};
  if (affine.scales() && !usage.used_once(host)) return decline("the unscaled result is needed elsewhere");
  if (!stays_in_range(affine, weights)) return decline("the weights or the bias could overflow");
  Value result = host;
  if (affine.scales()) {
    const auto* transposed = host.as<ConvTranspose>();
    weights = scaled_weights(weights, host.as<Conv>() != nullptr ? 0 : axis,
                             transposed != nullptr ? transposed->groups : 1, affine.scale);
    result = again(host, {host.input(0), weights});
  }
  return affine.shifts() ? result + along(x, x.dtype(), axis, affine.shift) : result;
}

/// What an unpadded product makes of an input that is `shift` everywhere.
Value shifted_output(Value x, int64_t axis, const Reals& shift) {
  const Value input = along(x, x.dtype(), axis, shift);
  if (x.as<MatMul>() != nullptr) return again(x, {input, x.input(1)});
  Conv op = *x.as<Conv>();
  op.window.dilation.assign(op.window.rank(), 1);
  Shape window = x.input(1).shape();
  window[0] = 1;
  window[1] = input.dim(1);
  return x.graph().add(op, {broadcast_to(input, window), x.input(1)});
}

/// product(x * s + t, w)  →  product(x, s * w) + product(t, w)
Rewrite fold_before_product(Value x, const Usage& usage) {
  const int64_t axis = x.as<ConvTranspose>() != nullptr ? -1 : channel_axis(x);
  if (axis < 0 || !usage.used_once(x.input(0)) || !x.input(0).dim(axis).is_constant()) return {};
  Value weights = x.input(1);
  if (!known(weights)) return {};
  const Affine affine(x.input(0), axis, usage);
  if (affine.links == 0) return {};
  // There it costs nothing, and the weights need no copy.
  if (usage.used_once(affine.base) && (affine.base.as<Map>() != nullptr || channel_axis(affine.base) >= 0)) return {};
  const auto* conv = x.as<Conv>();
  if (conv != nullptr && affine.shifts() && conv->window.is_padded()) return decline("the padding is not shifted");
  // The product may round its operands to FP16, and would now see them before they are normalised.
  const double scale = largest(affine.scale);
  if (scale < 0x1p-8 || scale > 0x1p8 || largest(affine.shift) > 16 || !stays_in_range(affine, weights)) {
    return decline("the input is too far from normalised");
  }

  Value input = affine.base;
  for (size_t i = affine.views.size(); i-- > 0;) input = again(affine.views[i], {input});
  if (affine.scales()) {
    weights = scaled_weights(weights, conv != nullptr ? 1 : axis - 1, conv != nullptr ? conv->groups : 1, affine.scale);
  }
  const Value result = again(x, {input, weights});
  return affine.shifts() ? result + shifted_output(x, axis, affine.shift) : result;
}

}  // namespace

Rules affine() {
  return {{"scale after a product", fold_after_product}, {"scale before a product", fold_before_product}};
}

}  // namespace kiln::rules
