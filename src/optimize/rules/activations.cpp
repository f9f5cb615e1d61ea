#include <cmath>
#include <numbers>

#include "optimize/rules/pattern.h"
#include "optimize/rules/rules.h"
#include "optimize/rules/values.h"

namespace kiln::rules {
namespace {

Pattern of(Fn fn, const Pattern& x) { return {fn, {x}}; }
Pattern scaled(const Pattern& x, double factor) {
  return (x * Pattern::about(factor)) | (x / Pattern::about(1 / factor));
}
Pattern product_of(const Pattern& a, const Pattern& b, const Pattern& c) {
  return (a * b * c) | (a * c * b) | (b * c * a);
}

/// x (1 + gate) / 2
Pattern gated(const Pattern& x, const Pattern& gate) {
  return scaled(x * (gate + 1), 0.5) | (scaled(x, 0.5) * (gate + 1)) |
         (x * (scaled(gate + 1, 0.5) | (gate * 0.5 + 0.5)));
}

std::vector<std::pair<Fn, Pattern>> spellings() {
  const Pattern x = Pattern::any(0);
  const Pattern one_plus_decay = of(Fn::exp, of(Fn::neg, x) | (x * -1)) + 1;
  const double slope = std::sqrt(2 / std::numbers::pi);
  const Pattern bend = Pattern::about(0.044715);
  const Pattern cubic = x + (product_of(x * x, x, bend) | (x * bend * x * x));
  const Pattern factored = product_of(x, Pattern::about(slope), product_of(x, x, bend) + 1);
  const Pattern erf_argument =
      scaled(x, 1 / std::numbers::sqrt2) | of(Fn::neg, scaled(of(Fn::neg, x), 1 / std::numbers::sqrt2));
  return {{Fn::sigmoid, 1 / one_plus_decay},
          {Fn::softplus, of(Fn::log, of(Fn::exp, x) + 1)},
          {Fn::silu, (x * of(Fn::sigmoid, x)) | (x / one_plus_decay)},
          {Fn::mish, x * of(Fn::tanh, of(Fn::softplus, x))},
          {Fn::gelu, gated(x, of(Fn::erf, erf_argument))},
          {Fn::gelu_tanh, gated(x, of(Fn::tanh, scaled(cubic, slope) | factored))}};
}

Rewrite name_activation(Value x, const Usage& /*usage*/) {
  if (x.as<Map>() == nullptr) return {};
  static const auto table = spellings();
  for (const auto& [fn, pattern] : table) {
    if (const auto match = pattern.match(x)) return apply(fn, {(*match)[0]});
  }
  return {};
}

}  // namespace

Rules activations() { return {{"activation", name_activation}}; }

}  // namespace kiln::rules
