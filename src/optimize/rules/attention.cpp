#include <cmath>

#include "optimize/rules/pattern.h"
#include "optimize/rules/rules.h"
#include "optimize/rules/values.h"

namespace kiln::rules {
namespace {

/// A fused kernel keeps a row of queries and of results in registers. Beyond this, two products do better.
constexpr int64_t largest_head = 256;
/// Adding any score to a fill this low leaves it as it is.
constexpr double absorbing_fill = -1e30;

Shape batch_of(Value x) { return {x.shape().begin(), x.shape().end() - 2}; }

bool regroups_batch(Value x) {
  if (x.as<Reshape>() == nullptr || x.rank() < 2 || x.input(0).rank() < 2) return false;
  return x.dim(-1) == x.input(0).dim(-1) && x.dim(-2) == x.input(0).dim(-2);
}

struct Scaled {
  Value operand;
  double factor = 1;
};

/// x = operand * factor, for a positive number
std::optional<Scaled> as_scaled(Value x) {
  auto [fn, args] = call_of(x);
  if (fn != Fn::mul && fn != Fn::div) return {};
  if (fn == Fn::mul && number(args[0])) std::swap(args[0], args[1]);
  const double factor = number(args[1]).value_or(0);
  if (factor <= 0 || !std::isfinite(factor) || args[0].shape() != x.shape()) return {};
  return Scaled{args[0], fn == Fn::mul ? factor : 1 / factor};
}

/// Takes the scales out of queries or keys, also from behind their views.
Scaled unscaled(Value x, const Usage& usage, int depth = 6) {
  if (depth == 0 || !usage.used_once(x)) return {x};
  if (const auto scaled = as_scaled(x)) {
    const Scaled inner = unscaled(scaled->operand, usage, depth - 1);
    return {inner.operand, inner.factor * scaled->factor};
  }
  if (!is_view(x)) return {x};
  const Scaled inner = unscaled(x.input(0), usage, depth - 1);
  return {inner.operand == x.input(0) ? x : again(x, {inner.operand}), inner.factor};
}

/// scale * product + Σ biases
struct Scores {
  struct Bias {
    Value value;
    Shape batch;  ///< Of the scores where it is added.
    double factor = 1;
  };
  Value product;
  double scale = 1;
  std::vector<Bias> biases;
};

std::optional<Scores> scores_of(Value x, const Usage& usage, int depth = 8);

/// select(mask, scores, -infinity) adds select(mask, 0, -infinity).
std::optional<Scores> masked_scores(Value x, const std::array<Value, 3>& args, const Usage& usage, int depth) {
  for (const int kept : {1, 2}) {
    if (!(number(args.at(3 - kept)).value_or(0) <= absorbing_fill) || args.at(kept).shape() != x.shape()) continue;
    auto scores = scores_of(args.at(kept), usage, depth);
    if (!scores) continue;
    std::vector<Value> operands(args.begin(), args.end());
    operands[kept] = scalar(x, 0);
    // Two finite fills could add up to an infinity, or favour one masked key over another.
    if (!scores->biases.empty() && std::isfinite(*number(args.at(3 - kept)))) return {};
    scores->biases.push_back({kiln::apply(Fn::select, operands), batch_of(x)});
    return scores;
  }
  return {};
}

std::optional<Scores> scores_of(Value x, const Usage& usage, int depth) {
  if (depth-- == 0 || !usage.used_once(x)) return {};
  if (x.as<MatMul>() != nullptr) return Scores{x};
  if (regroups_batch(x)) return scores_of(x.input(0), usage, depth);
  if (const auto scaled = as_scaled(x)) {
    auto scores = scores_of(scaled->operand, usage, depth);
    if (!scores) return {};
    scores->scale *= scaled->factor;
    for (Scores::Bias& bias : scores->biases) bias.factor *= scaled->factor;
    return scores;
  }
  const auto [fn, args] = call_of(x);
  if (fn == Fn::select) return masked_scores(x, args, usage, depth);
  for (int side = 0; side < (fn == Fn::add ? 2 : fn == Fn::sub ? 1 : 0); ++side) {
    auto scores = args.at(side).shape() == x.shape() ? scores_of(args.at(side), usage, depth) : std::nullopt;
    if (!scores) continue;
    scores->biases.push_back({args.at(1 - side), batch_of(x), fn == Fn::sub ? -1.0 : 1.0});
    return scores;
  }
  return {};
}

/// Batch and heads, as the model grouped them if it ever did.
Shape heads_of(const Scores& scores) {
  Shape batch = batch_of(scores.product);
  for (const Scores::Bias& bias : scores.biases) {
    if (batch.size() != 2 && bias.batch.size() == 2) batch = bias.batch;
  }
  if (batch.empty()) return {1, 1};
  return {product({batch.begin(), batch.end() - 1}), batch.back()};
}

/// The matrices of `x`, which broadcast over `batch`, grouped as `heads`.
Value regrouped(Value x, Shape batch, Shape heads) {
  for (Shape* shape : {&batch, &heads}) shape->insert(shape->end(), {x.dim(-2), x.dim(-1)});
  return reshape(broadcast_to(x, batch), heads);
}

Value total_bias(const Scores& scores, const Shape& heads) {
  Value total;
  for (const auto& [value, batch, factor] : scores.biases) {
    Value bias = factor == 1 ? value : value * factor;
    if (batch != heads)
      bias = product(batch_of(bias)) == 1 ? regrouped(bias, batch_of(bias), {1, 1}) : regrouped(bias, batch, heads);
    total = total ? total + bias : bias;
  }
  return total;
}

Value zero_for_nan(Value x) { return apply(Fn::select, {apply(Fn::equal, {x, x}), x, scalar(x, 0)}); }

/// softmax(scale * q kᵀ + bias) v  →  Attention
///
/// PyTorch puts zeros in place of the NaN weights of a fully masked row. A row of weights is NaN as a whole or not at
/// all, so for finite v the same guard on the result gives the same zeros.
Rewrite name_attention(Value x, const Usage& usage) {
  static const Pattern any = Pattern::any(0);
  static const Pattern guard(Fn::select, {Pattern(Fn::equal, {any, any}), any, 0});
  if (x.as<MatMul>() == nullptr) return {};
  Value weights = x.input(0);
  bool shared = !usage.used_once(weights);
  if (regroups_batch(weights)) weights = weights.input(0);
  shared = shared || !usage.used_once(weights);
  const auto guarded = guard.match(weights);
  if (guarded) weights = (*guarded)[0];
  const auto* softmax = weights.as<Softmax>();
  if (softmax == nullptr || softmax->logarithm) return {};
  if (softmax->axis != weights.rank() - 1) return decline("the softmax does not run over the keys");
  if (shared || usage.uses(weights) > (guarded ? 3 : 1)) return decline("the weights are needed elsewhere");
  const auto scores = scores_of(weights.input(0), usage);
  if (!scores) return decline("the scores are no scaled and biased product, or are needed elsewhere");
  if (batch_of(x) != batch_of(x.input(0))) return decline("several sets of values share the weights");
  if (!provably_at_most(max(scores->product.input(0).dim(-1), x.dim(-1)), largest_head)) {
    return decline("the heads are too large");
  }

  const Scaled q = unscaled(scores->product.input(0), usage);
  const Scaled k = unscaled(scores->product.input(1), usage);
  const Shape batch = batch_of(scores->product);
  const Shape heads = heads_of(*scores);
  std::vector<Value> inputs{regrouped(q.operand, batch, heads), regrouped(transposed_matrices(k.operand), batch, heads),
                            regrouped(x.input(1), batch_of(x), heads)};
  if (!scores->biases.empty()) inputs.push_back(total_bias(*scores, heads));
  const Value result = x.graph().add(Attention{scores->scale * q.factor * k.factor}, inputs);
  return reshape(guarded ? zero_for_nan(result) : result, x.shape());
}

/// Attention broadcasts its bias by itself.
Rewrite shrink_bias(Value x, const Usage& /*usage*/) {
  if (x.as<Attention>() == nullptr || x.node().inputs.size() < 4) return {};
  const Value bias = without_broadcast(x.input(3));
  return bias == x.input(3) ? Value() : again(x, {x.input(0), x.input(1), x.input(2), bias});
}

}  // namespace

Rules attention() { return {{"attention", name_attention}, {"small attention bias", shrink_bias}}; }

}  // namespace kiln::rules
