#include "optimize/rules/pattern.h"
#include "optimize/rules/rules.h"
#include "optimize/rules/values.h"

namespace kiln::rules {
namespace {

enum Slot : uint8_t { source, first_reduction, second_reduction, epsilon, gain, shift, third_reduction };

Pattern reduced(Reduce::Kind kind, const Pattern& x, Slot slot) {
  const auto test = [kind](Value value) { return value.as<Reduce>() != nullptr && value.as<Reduce>()->kind == kind; };
  return Pattern(test, {x}).in(slot);
}

Pattern mean(const Pattern& x, Slot slot) { return reduced(Reduce::Kind::mean, x, slot); }
const Ints& axes_of(Value reduction) { return reduction.as<Reduce>()->axes; }

/// gain * x / sqrt(variance + epsilon), where the gain and epsilon may be missing
Pattern standardised(const Pattern& x, const Pattern& variance) {
  const Pattern padded = (variance + Pattern([](Value value) { return number(value) >= 0; }).in(epsilon)) | variance;
  const Pattern root = Pattern(Fn::sqrt, {padded}) | Pattern(Fn::pow, {padded, 0.5});
  const Pattern inverse = (1 / root) | Pattern(Fn::pow, {padded, -0.5});
  const Pattern top = x | (x * Pattern::any(gain));
  return (top / root) | (top * inverse) | (x * (inverse * Pattern::any(gain)));
}

Value norm(const Match& match, bool centred) {
  const Norm op{axes_of(match[first_reduction]), match[epsilon] ? *number(match[epsilon]) : 0, centred};
  const Value result = match[source].graph().add(op, {match[source]});
  return match[gain] ? result * match[gain] : result;
}

/// x / sqrt(mean(x²) + epsilon)  →  Norm
Rewrite name_rms_norm(Value x, const Usage& /*usage*/) {
  static const Pattern any = Pattern::any(source);
  static const Pattern pattern = standardised(any, mean(any * any, first_reduction));
  const auto match = pattern.match(x);
  return match ? norm(*match, false) : Value();
}

/// (x - mean(x)) / sqrt(mean(x²) - mean(x)² + epsilon)  →  Norm
Rewrite name_norm_of_moments(Value x, const Usage& /*usage*/) {
  static const Pattern any = Pattern::any(source);
  static const Pattern centre = mean(any, first_reduction);
  static const Pattern variance = mean(any * any, second_reduction) - centre * centre;
  static const Pattern pattern = standardised(any - centre, variance | Pattern(Fn::max, {variance, 0}));
  const auto match = pattern.match(x);
  if (!match) return {};
  if (axes_of((*match)[first_reduction]) != axes_of((*match)[second_reduction])) return decline("the axes differ");
  return norm(*match, true);
}

/// d / sqrt(mean(d²) - mean(d)² + epsilon) with d = x - mean(x), whose mean is 0  →  Norm
Rewrite name_norm_of_shifted_moments(Value x, const Usage& /*usage*/) {
  static const Pattern deviation = Pattern::any(source) - mean(Pattern::any(source), first_reduction);
  static const Pattern residue = mean(deviation, third_reduction);
  static const Pattern variance = mean(deviation * deviation, second_reduction) - residue * residue;
  static const Pattern pattern = standardised(deviation, variance | Pattern(Fn::max, {variance, 0}));
  const auto match = pattern.match(x);
  if (!match) return {};
  for (const Slot other : {second_reduction, third_reduction}) {
    if (axes_of((*match)[first_reduction]) != axes_of((*match)[other])) return decline("the axes differ");
  }
  return norm(*match, true);
}

/// norm(x - mean(x))  →  a centred Norm of x
Rewrite centre_norm(Value x, const Usage& /*usage*/) {
  static const Pattern pattern = Pattern::any(source) - mean(Pattern::any(source), first_reduction);
  const auto* op = x.as<Norm>();
  const auto match = op != nullptr ? pattern.match(x.input(0)) : std::nullopt;
  if (!match) return {};
  if (axes_of((*match)[first_reduction]) != op->axes) return decline("the axes differ");
  return x.graph().add(Norm{op->axes, op->epsilon, true}, {(*match)[source]});
}

/// x * gain + (shift - mean(x) * gain)  →  (x - mean(x)) * gain + shift, from TensorFlow's way of writing a norm
Rewrite centre_before_scaling(Value x, const Usage& /*usage*/) {
  static const Pattern centre = mean(Pattern::any(source), first_reduction);
  static const Pattern factor = Pattern::any(gain);
  static const Pattern negated = Pattern(Fn::neg, {centre}) * factor;
  static const Pattern pattern = Pattern::any(source) * factor +
                                 (negated | (negated + Pattern::any(shift)) | (Pattern::any(shift) - centre * factor));
  const auto match = pattern.match(x);
  if (!match) return {};
  const Value scaled = ((*match)[source] - (*match)[first_reduction]) * (*match)[gain];
  return (*match)[shift] ? scaled + (*match)[shift] : scaled;
}

/// exp(x) / sum(exp(x))  →  Softmax, and x - log(sum(exp(x))) likewise
Rewrite name_softmax(Value x, const Usage& /*usage*/) {
  static const Pattern power(Fn::exp, {Pattern::any(source)});
  static const Pattern total = reduced(Reduce::Kind::sum, power, first_reduction);
  static const Pattern pattern =
      (power / total) | (power * (1 / total)) | (Pattern::any(source) - Pattern(Fn::log, {total}));
  const auto match = pattern.match(x);
  if (!match) return {};
  const Ints& axes = axes_of((*match)[first_reduction]);
  if (axes.size() != 1) return decline("it runs over several axes");
  return x.graph().add(Softmax{axes[0], call_of(x).fn == Fn::sub}, {(*match)[source]});
}

/// softmax(x - max(x))  →  softmax(x)
Rewrite drop_softmax_shift(Value x, const Usage& /*usage*/) {
  static const Pattern pattern =
      Pattern::any(source) - reduced(Reduce::Kind::max, Pattern::any(source), first_reduction);
  const auto* op = x.as<Softmax>();
  const auto match = op != nullptr ? pattern.match(x.input(0)) : std::nullopt;
  if (!match || axes_of((*match)[first_reduction]) != Ints{op->axis}) return {};
  return again(x, {(*match)[source]});
}

}  // namespace

Rules norms() {
  return {{"RMS norm", name_rms_norm},
          {"norm from moments", name_norm_of_moments},
          {"norm from shifted moments", name_norm_of_shifted_moments},
          {"centring before scaling", centre_before_scaling},
          {"centred norm", centre_norm},
          {"softmax", name_softmax},
          {"softmax without its shift", drop_softmax_shift}};
}

}  // namespace kiln::rules
