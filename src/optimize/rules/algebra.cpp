#include "optimize/rules/rules.h"
#include "optimize/rules/values.h"

namespace kiln::rules {
namespace {

/// f(g(x))  →  a Map for g and a Map for f
Rewrite split_map(Value x, const Usage& /*usage*/) {
  const auto* op = x.as<Map>();
  if (op == nullptr || call_of(x).fn != Fn::input) return {};
  const bool is_single = splat(x) && x.input(0).constant() != nullptr && product(x.shape()) == 1;
  if (is_single && computed_as(x.dtype()) != x.dtype()) return {};
  std::vector<Value> values;
  for (Expr::Step step : op->expr.steps()) {
    if (step.fn <= Fn::constant) {
      values.push_back(step.fn == Fn::input ? x.input(step.integer) : single(x.graph(), step, x.rank()));
      continue;
    }
    Expr expr;
    std::vector<Value> operands;
    for (int i = 0; i < arity(step.fn); ++i) {
      operands.push_back(values[step.args.at(i)]);
      step.args.at(i) = expr.input(i, operands.back().dtype());
    }
    expr.add(step);
    values.push_back(map(expr, operands));
  }
  return broadcast_to(values.back(), x.shape());
}

/// f(broadcast(x))  →  broadcast(f(x)), and a constant of equal elements shrinks to one.
Rewrite map_before_broadcast(Value x, const Usage& /*usage*/) {
  if (x.as<Map>() == nullptr) return {};
  std::vector<Value> inputs = x.node().inputs;
  for (Value& input : inputs) {
    const auto step = product(input.shape()) == 1 ? std::nullopt : splat(input);
    input = step ? single(x.graph(), *step, x.rank()) : without_broadcast(input);
  }
  return inputs == x.node().inputs ? Value() : broadcast_to(again(x, inputs), x.shape());
}

/// The operand that changes nothing.
std::optional<double> neutral(Fn fn, DType dtype) {
  switch (fn) {
    case Fn::add:
    case Fn::sub:
    case Fn::bit_or:
    case Fn::bit_xor: return 0;
    case Fn::mul:
    case Fn::div:
    case Fn::pow: return 1;
    case Fn::bit_and: return dtype == DType::boolean ? 1 : -1;
    default: return {};
  }
}

/// x + 0, x * 1, x and true  →  x
Rewrite drop_neutral_operand(Value x, const Usage& /*usage*/) {
  const auto [fn, args] = call_of(x);
  const auto idle = neutral(fn, x.dtype());
  if (!idle) return {};
  if (number(args[1]) == idle) return broadcast_to(args[0], x.shape());
  const bool commutes = fn != Fn::sub && fn != Fn::div && fn != Fn::pow;
  return commutes && number(args[0]) == idle ? broadcast_to(args[1], x.shape()) : Value();
}

/// -(-x), not not x  →  x
Rewrite drop_double_negation(Value x, const Usage& /*usage*/) {
  const auto [fn, args] = call_of(x);
  if (fn != Fn::neg && fn != Fn::bit_not) return {};
  const Call inner = call_of(args[0]);
  return inner.fn == fn ? inner.args[0] : Value();
}

/// pow(x, 2)  →  x * x, and likewise the cube
Rewrite multiply_out_power(Value x, const Usage& /*usage*/) {
  const auto [fn, args] = call_of(x);
  const auto exponent = fn == Fn::pow ? number(args[1]) : std::nullopt;
  if (exponent != 2 && exponent != 3) return {};
  const Value square = args[0] * args[0];
  return broadcast_to(exponent == 2 ? square : square * args[0], x.shape());
}

/// select(true, a, b)  →  a, and select(not c, a, b)  →  select(c, b, a)
Rewrite simplify_condition(Value x, const Usage& /*usage*/) {
  const auto [fn, args] = call_of(x);
  if (fn != Fn::select) return {};
  if (const auto holds = number(args[0])) return broadcast_to(args[*holds != 0 ? 1 : 2], x.shape());
  const Call condition = call_of(args[0]);
  return condition.fn == Fn::bit_not ? apply(Fn::select, {condition.args[0], args[2], args[1]}) : Value();
}

bool holds_every_value(DType wide, DType narrow) {
  if (narrow == DType::boolean) return true;
  if (size_of(wide) <= size_of(narrow)) return false;
  return is_floating(wide) || (is_integer(narrow) && (is_signed_integer(wide) || is_unsigned_integer(narrow)));
}

/// cast(cast(x))  →  cast(x), if the first loses nothing
Rewrite skip_lossless_cast(Value x, const Usage& /*usage*/) {
  const Call outer = call_of(x);
  const Call inner = outer.fn == Fn::cast ? call_of(outer.args[0]) : Call{};
  if (inner.fn != Fn::cast) return {};
  const Value source = inner.args[0];
  const DType middle = outer.args[0].dtype();
  if (!holds_every_value(middle, source.dtype())) return {};
  const bool returns = x.dtype() == source.dtype();
  if (!returns && is_floating(middle) && is_integer(source.dtype()) && is_integer(x.dtype())) {
    return decline("a float saturates where an integer wraps");
  }
  const bool rounded = source.as<Input>() != nullptr || call_of(source).fn == Fn::cast;
  if (returns && computed_as(x.dtype()) != x.dtype() && !rounded) return decline("it rounds a value computed in FP32");
  return cast(source, x.dtype());
}

}  // namespace

Rules algebra() {
  return {{"split map", split_map},
          {"map before broadcast", map_before_broadcast},
          {"neutral operand", drop_neutral_operand},
          {"double negation", drop_double_negation},
          {"small power", multiply_out_power},
          {"plain condition", simplify_condition},
          {"lossless cast", skip_lossless_cast}};
}

}  // namespace kiln::rules
