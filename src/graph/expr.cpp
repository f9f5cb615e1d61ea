#include "graph/expr.h"

#include <algorithm>
#include <bit>

#include "core/error.h"

namespace kiln {
namespace {

constexpr auto names = std::to_array<std::string_view>(
    {"input",       "constant", "cast", "neg",        "abs",     "sign",    "floor",  "ceil",    "round",
     "sqrt",        "exp",      "log",  "erf",        "sin",     "cos",     "tan",    "asin",    "acos",
     "atan",        "sinh",     "cosh", "tanh",       "asinh",   "acosh",   "atanh",  "sigmoid", "softplus",
     "silu",        "mish",     "gelu", "gelu_tanh",  "bit_not", "add",     "sub",    "mul",     "div",
     "rem",         "mod",      "pow",  "min",        "max",     "bit_and", "bit_or", "bit_xor", "shift_left",
     "shift_right", "equal",    "less", "less_equal", "select"});
static_assert(names.size() == static_cast<size_t>(Fn::select) + 1);

bool accepts(Fn fn, DType dtype) {
  if (fn >= Fn::floor && fn <= Fn::gelu_tanh) return is_floating(dtype);
  if (fn == Fn::shift_left || fn == Fn::shift_right) return is_integer(dtype);
  if (fn == Fn::bit_not || (fn >= Fn::bit_and && fn <= Fn::bit_xor)) return !is_floating(dtype);
  return fn >= Fn::min || dtype != DType::boolean;
}

}  // namespace

std::string_view name_of(Fn fn) { return names.at(static_cast<size_t>(fn)); }

Fn fn_named(std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) fail("\"{}\" is no known function", name);
  return static_cast<Fn>(found - names.begin());
}

int arity(Fn fn) {
  if (fn <= Fn::constant) return 0;
  if (fn <= Fn::bit_not) return 1;
  return fn == Fn::select ? 3 : 2;
}

bool Expr::Step::operator==(const Step& other) const {
  // Element by element, since comparing the arrays calls memcmp, and `intern` does little else.
  return args[0] == other.args[0] && args[1] == other.args[1] && args[2] == other.args[2] && fn == other.fn &&
         dtype == other.dtype && integer == other.integer &&
         std::bit_cast<uint64_t>(real) == std::bit_cast<uint64_t>(other.real);
}

Expr Expr::identity(DType dtype) {
  Expr expr;
  expr.input(0, dtype);
  return expr;
}

int Expr::intern(const Step& step) {
  const auto position = static_cast<size_t>(std::ranges::find(steps_, step) - steps_.begin());
  if (position == steps_.size()) steps_.push_back(step);
  return static_cast<int>(position);
}

int Expr::input(int number, DType dtype) { return intern({.fn = Fn::input, .dtype = dtype, .integer = number}); }

int Expr::real(double value, DType dtype) {
  if (!is_floating(dtype)) return integer(static_cast<int64_t>(value), dtype);
  return intern({.dtype = dtype, .real = dtype == DType::f64 ? value : static_cast<float>(value)});
}

int Expr::integer(int64_t value, DType dtype) {
  if (is_floating(dtype)) return real(static_cast<double>(value), dtype);
  return intern({.dtype = dtype, .integer = value});
}

int Expr::cast(int step, DType dtype) {
  // A cast from FP16 to FP16 stays: it rounds a value that was computed in FP32.
  if (steps_.at(step).dtype == dtype && computed_as(dtype) == dtype) return step;
  return intern({.fn = Fn::cast, .dtype = dtype, .args = {step, -1, -1}});
}

int Expr::apply(Fn fn, int a, int b, int c) {
  const std::array args{a, b, c};
  ensure(fn > Fn::cast && std::ranges::count(args, -1) == 3 - arity(fn), "a function got the wrong operand count");
  const size_t first = fn == Fn::select ? 1 : 0;
  if (fn == Fn::select && steps_.at(a).dtype != DType::boolean) {
    fail("the condition must be bool, not {}", name_of(steps_[a].dtype));
  }
  const DType dtype = steps_.at(args[first]).dtype;
  if (arity(fn) > 1 && steps_.at(args[first + 1]).dtype != dtype) {
    fail("{} needs operands of one type, but got {} and {}; add a Cast", name_of(fn), name_of(dtype),
         name_of(steps_[args[first + 1]].dtype));
  }
  if (!accepts(fn, dtype)) fail("{} is not defined for {}; add a Cast", name_of(fn), name_of(dtype));
  const bool compares = fn >= Fn::equal && fn <= Fn::less_equal;
  return intern({.fn = fn, .dtype = compares ? DType::boolean : dtype, .args = args});
}

int Expr::add(const Step& step) {
  if (step.fn <= Fn::constant) return intern(step);
  if (step.fn == Fn::cast) return cast(step.args[0], step.dtype);
  return apply(step.fn, step.args[0], step.args[1], step.args[2]);
}

int Expr::inline_call(const Expr& other, const std::vector<int>& inputs) {
  std::vector<int> moved;
  for (Step step : other.steps_) {
    for (int i = 0; i < arity(step.fn); ++i) step.args[i] = moved[step.args[i]];
    moved.push_back(step.fn == Fn::input ? inputs.at(step.integer) : add(step));
  }
  return moved.back();
}

Expr Expr::rooted_at(int step) const {
  std::vector<bool> needed(step + 1, false);
  needed[step] = true;
  for (int at = step; at >= 0; --at) {
    for (int i = 0; needed[at] && i < arity(steps_[at].fn); ++i) needed[steps_[at].args[i]] = true;
  }
  Expr kept;
  std::vector<int> moved(needed.size());
  for (int at = 0; at <= step; ++at) {
    if (!needed[at]) continue;
    Step copy = steps_[at];
    for (int i = 0; i < arity(copy.fn); ++i) copy.args[i] = moved[copy.args[i]];
    moved[at] = static_cast<int>(kept.steps_.size());
    kept.steps_.push_back(copy);
  }
  return kept;
}

bool Expr::uses_input(int number) const {
  return std::ranges::any_of(steps_, [&](const Step& step) { return step.fn == Fn::input && step.integer == number; });
}

std::string Expr::text() const {
  std::vector<int> uses(steps_.size());
  for (const Step& step : steps_) {
    for (int i = 0; i < arity(step.fn); ++i) ++uses[step.args[i]];
  }
  std::string shared;
  std::vector<std::string> texts;
  for (const Step& step : steps_) {
    const std::string suffix = step.dtype == DType::f32 ? "" : strf(":{}", name_of(step.dtype));
    std::string text;
    if (step.fn == Fn::input) {
      text = strf("x{}{}", step.integer, suffix);
    } else if (step.fn == Fn::constant) {
      text = step.dtype == DType::f32  ? strf("{}", static_cast<float>(step.real))
             : is_floating(step.dtype) ? strf("{}{}", step.real, suffix)
                                       : strf("{}{}", step.integer, suffix);
    } else {
      const std::vector<int> args(step.args.begin(), step.args.begin() + arity(step.fn));
      text = strf("{}({})", step.fn == Fn::cast ? name_of(step.dtype) : name_of(step.fn),
                  join(args, ", ", [&](int arg) { return texts[arg]; }));
      if (uses[texts.size()] > 1) {
        shared += strf("t{} = {}; ", texts.size(), text);
        text = strf("t{}", texts.size());
      }
    }
    texts.push_back(text);
  }
  return texts.empty() ? "" : shared + texts.back();
}

}  // namespace kiln
