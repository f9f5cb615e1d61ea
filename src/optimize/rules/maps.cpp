#include <algorithm>

#include "optimize/rules/rules.h"
#include "optimize/rules/values.h"

namespace kiln::rules {
namespace {

// A kernel keeps an epilogue's steps in registers, and its inputs among its arguments.
constexpr size_t most_steps = 48;
constexpr size_t most_inputs = 8;

/// A Map under construction, which reads each value once and holds numbers in its expression.
struct Merger {
  int operand(Value x) {
    if (const auto step = product(x.shape()) == 1 ? splat(x) : std::nullopt) return expr.add(*step);
    const auto position = std::ranges::find(inputs, x) - inputs.begin();
    if (position == std::ssize(inputs)) inputs.push_back(x);
    return expr.input(static_cast<int>(position), x.dtype());
  }

  /// Copies in the Map `x`, and with it the Map `inlined` among its operands.
  int body(Value x, Value inlined = {}) {
    std::vector<int> operands;
    for (const Value input : x.node().inputs) operands.push_back(input == inlined ? body(input) : operand(input));
    return expr.inline_call(x.as<Map>()->expr, operands);
  }

  Value finish(int result) const { return map(expr.rooted_at(result), inputs); }

  Expr expr;
  std::vector<Value> inputs;
};

Rewrite inline_numbers(Value x, const Usage& /*usage*/) {
  if (x.as<Map>() == nullptr) return {};
  Merger merger;
  const int result = merger.body(x);
  if (merger.inputs.empty() || merger.inputs == x.node().inputs) return {};
  return merger.finish(result);
}

bool has_kernel(Value x) {
  const bool moves = is_view(x) || x.as<Stretch>() != nullptr || x.as<Concat>() != nullptr;
  return !x.node().inputs.empty() && !moves && !is_control(x.node().op);
}

/// The position of the last operator that could take the Map `x` as its epilogue, or -1.
int host_of(Value x, const Usage& usage, int depth) {
  int last = -1;
  for (const Value input : x.node().inputs) {
    if (!usage.used_once(input) || input.shape() != x.shape()) continue;
    if (input.as<Map>() != nullptr) {
      if (depth > 0) last = std::max(last, host_of(input, usage, depth - 1));
    } else if (has_kernel(input)) {
      last = std::max(last, input.id());
    }
  }
  return last;
}

bool is_trivial(const Expr& expr) {
  int operations = 0;
  for (const Expr::Step& step : expr.steps()) {
    const bool costly = (step.fn >= Fn::sqrt && step.fn <= Fn::gelu_tanh) || (step.fn >= Fn::div && step.fn <= Fn::pow);
    if (costly) return false;
    if (step.fn > Fn::constant) ++operations;
  }
  return operations <= 2;
}

/// f(g(x))  →  one Map
Rewrite merge_maps(Value x, const Usage& usage) {
  if (x.as<Map>() == nullptr) return {};
  Rewrite refusal;
  for (const Value input : x.node().inputs) {
    if (input.as<Map>() == nullptr || !usage.used_once(input)) continue;
    const int host = host_of(input, usage, 0);
    if (input.shape() != x.shape() && (host >= 0 || !is_trivial(input.as<Map>()->expr))) {
      refusal = decline("a small operand would be computed again for every element");
      continue;
    }
    // Only one operator can take the merged Map. An earlier one keeps its own bias and activation for free.
    if (host >= 0 && host < host_of(x, usage, 1)) continue;
    Merger merger;
    const int result = merger.body(x, input);
    if (merger.inputs.empty()) continue;
    if (merger.expr.steps().size() <= most_steps && merger.inputs.size() <= most_inputs) return merger.finish(result);
  }
  return refusal;
}

}  // namespace

Rules map_merging() { return {{"numbers in expressions", inline_numbers}, {"merged maps", merge_maps}}; }

}  // namespace kiln::rules
