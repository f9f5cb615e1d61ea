#include <algorithm>

#include "graph/byte_products.h"
#include "optimize/rules/rules.h"
#include "optimize/rules/values.h"

namespace kiln::rules {
namespace {

/// (bytes - zero point) * scale
struct Dequantized {
  ByteFactor factor;
  Value scale;
};

Value behind_views(Value x) {
  while (is_view(x) || x.as<Identity>() != nullptr) x = x.input(0);
  return x;
}

bool is_cast_of_bytes(Value x) { return call_of(x).fn == Fn::cast && is_byte(x.input(0).dtype()); }

/// A scale or a zero point of the view's input, for the view itself. Empty unless that is plain to see.
Value seen_through(Value view, Value numbers) {
  if (product(numbers.shape()) == 1) return reshape(numbers, Shape(view.rank(), 1));
  if (const std::optional<Ints> order = transposition(view)) return transpose(numbers, *order);
  const Shape& inner = view.input(0).shape();
  const bool adds_axes =
      view.rank() >= std::ssize(inner) && std::equal(inner.rbegin(), inner.rend(), view.shape().rbegin());
  return view.as<Reindex>() == nullptr && adds_axes ? with_rank(numbers, view.rank()) : Value();
}

std::optional<Dequantized> dequantized(Value x) {
  if (is_view(x) || x.as<Identity>() != nullptr) {
    std::optional<Dequantized> inner = dequantized(x.input(0));
    if (!inner) return {};
    for (Value* numbers : {&inner->scale, &inner->factor.zero_point}) {
      if (!*numbers) continue;
      *numbers = seen_through(x, *numbers);
      if (!*numbers) return {};
    }
    inner->factor.bytes = again(x, {inner->factor.bytes});
    return inner;
  }
  const Call scaled = call_of(x);
  if (scaled.fn != Fn::mul) return {};
  const Call centred = call_of(scaled.args[0]);
  const bool has_zero_point = centred.fn == Fn::sub && is_cast_of_bytes(behind_views(centred.args[1]));
  const Value steps = has_zero_point ? centred.args[0] : scaled.args[0];
  if (!is_cast_of_bytes(steps) || steps.shape() != x.shape()) return {};
  return Dequantized{{steps.input(0), has_zero_point ? centred.args[1] : Value()}, scaled.args[1]};
}

bool is_scaled_only_along(const Dequantized& x, int64_t axis) {
  return varies_only_along(x.scale, axis) && (!x.factor.zero_point || varies_only_along(x.factor.zero_point, axis));
}

/// product(dequantize(x), dequantize(w))  →  product(x, w) * scales
Rewrite multiply_before_dequantizing(Value x, const Usage& /*usage*/) {
  const auto* conv = x.as<Conv>();
  if ((conv == nullptr && x.as<MatMul>() == nullptr) || x.dtype() != DType::f32) return {};
  const std::optional<Dequantized> left = dequantized(x.input(0));
  const std::optional<Dequantized> right = left ? dequantized(x.input(1)) : std::nullopt;
  if (!left || !right) return {};
  if (!is_scaled_only_along(*left, -1) || !is_scaled_only_along(*right, conv != nullptr ? 0 : x.rank() - 1)) {
    return decline("a scale changes within a sum");
  }
  const Shape& weights = x.input(1).shape();
  const Dim terms = conv != nullptr ? product({weights.begin() + 1, weights.end()}) : weights.end()[-2];
  if (terms.bounds().least > INT32_MAX / (255 * 255)) return decline("a sum could leave i32");
  Shape channels(x.rank(), 1);
  channels[channel_axis(x)] = product(right->scale.shape());
  const Value sums = conv != nullptr ? convolve_bytes(*conv, left->factor, right->factor)
                                     : multiply_bytes(left->factor, right->factor);
  return cast(sums, DType::f32) * (left->scale * reshape(right->scale, channels));
}

}  // namespace

Rules dequantized_products() { return {{"product of bytes", multiply_before_dequantizing}}; }

}  // namespace kiln::rules
