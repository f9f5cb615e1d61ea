// A running error analysis. Each step of the epilogue gets a twin that bounds its error: what the errors of its
// operands do to it, plus its own rounding. So a steep or discontinuous epilogue widens the bound only for the elements
// where it is steep.
#include "compile/error_bound.h"

#include <algorithm>
#include <cmath>

namespace kiln {
namespace {

constexpr int none = -1;
/// Both kernels round, and either may fuse a product into a sum.
constexpr double rounding = 0x1p-21;
/// Twice what the fast approximations of functions keep to, by the size of what is stored.
constexpr double approximation_f32 = 2e-5;
constexpr double approximation_f16 = 2e-3;

class Analysis {
 public:
  Analysis(const ErrorModel& model, double approximation) : model_(model), approximation_(approximation) {}

  std::optional<Expr> of(const Expr& epilogue) {
    for (const Expr::Step& step : epilogue.steps()) {
      std::array<int, 3> args{none, none, none};
      std::array<int, 3> errors{none, none, none};
      for (int i = 0; i < arity(step.fn); ++i) {
        args[i] = values_[step.args[i]];
        errors[i] = errors_[step.args[i]];
      }
      values_.push_back(evaluate(step, args));
      errors_.push_back(add(inherited(step, args, errors), own(step)));
    }
    if (errors_.back() == none) return std::nullopt;
    return expr_.rooted_at(errors_.back());
  }

 private:
  /// With FP32 for the storage types, so that an operand can be moved by less than they resolve.
  int evaluate(Expr::Step step, const std::array<int, 3>& args) {
    if (step.fn == Fn::cast) return expr_.cast(expr_.cast(args[0], step.dtype), computed_as(step.dtype));
    step.dtype = computed_as(step.dtype);
    step.args = args;
    return expr_.add(step);
  }

  int inherited(const Expr::Step& step, const std::array<int, 3>& args, std::array<int, 3> errors) {
    int total = none;
    if (step.fn == Fn::select && (errors[1] != none || errors[2] != none)) {
      total = expr_.apply(Fn::select, args[0], or_zero(errors[1]), or_zero(errors[2]));
      errors[1] = errors[2] = none;
    }
    for (int i = 0; i < arity(step.fn); ++i) {
      if (errors[i] != none) total = add(total, effect(step, args, i, errors[i]));
    }
    return total;
  }

  /// Of the error of one operand.
  int effect(const Expr::Step& step, const std::array<int, 3>& args, int operand, int error) {
    const DType dtype = expr_.steps()[args[operand]].dtype;
    if (!is_floating(dtype)) {
      // A comparison or a conversion was too close to call, so anything may follow.
      return expr_.apply(Fn::select, expr_.apply(Fn::equal, error, number(0)), number(0), number(INFINITY));
    }
    switch (step.fn) {
      case Fn::neg:
      case Fn::abs:
      case Fn::add:
      case Fn::sub:
      case Fn::min:
      case Fn::max: return error;
      case Fn::mul: return expr_.apply(Fn::mul, error, magnitude(args[1 - operand]));
      default: break;
    }
    int total = none;
    for (const Fn move : {Fn::add, Fn::sub}) {
      std::array<int, 3> moved = args;
      // In every place at once, or the test for NaN, equal(x, x), would always be in doubt.
      std::ranges::replace(moved, args[operand], expr_.apply(move, args[operand], expr_.cast(error, dtype)));
      total = add(total, magnitude(expr_.apply(Fn::sub, as_f32(evaluate(step, moved)), as_f32(values_.back()))));
    }
    return total;
  }

  int own(const Expr::Step& step) {
    if (!is_floating(step.dtype)) return none;
    if (step.fn == Fn::input) return step.integer == 0 ? affine(model_.absolute, model_.relative) : none;
    if (step.fn == Fn::add || step.fn == Fn::sub || step.fn == Fn::mul) return affine(0, rounding);
    if (step.fn == Fn::div || step.fn == Fn::sqrt || step.fn == Fn::exp || step.fn == Fn::pow) {
      return affine(0, approximation_);
    }
    return step.fn >= Fn::log && step.fn <= Fn::gelu_tanh ? affine(approximation_, approximation_) : none;
  }

  /// absolute + relative * |the latest value|
  int affine(double absolute, double relative) {
    return add(absolute > 0 ? number(absolute) : none,
               relative > 0 ? expr_.apply(Fn::mul, number(relative), magnitude(values_.back())) : none);
  }

  int number(double value) { return expr_.real(value, DType::f32); }
  int or_zero(int step) { return step == none ? number(0) : step; }
  int as_f32(int step) { return expr_.cast(step, DType::f32); }
  int magnitude(int step) { return expr_.apply(Fn::abs, as_f32(step)); }
  int add(int a, int b) { return a == none || b == none ? std::max(a, b) : expr_.apply(Fn::add, a, b); }

  ErrorModel model_;
  double approximation_;
  Expr expr_;
  std::vector<int> values_, errors_;  ///< For each step of the epilogue.
};

}  // namespace

std::optional<Group> bounding_group(const Group& group, const ErrorModel& error) {
  const bool half = (is_floating(group.output.dtype) && size_of(group.output.dtype) == 2) ||
                    (group.quantizes() && group.precision != Precision::fp32);
  std::optional<Expr> bound = Analysis(error, half ? approximation_f16 : approximation_f32).of(group.epilogue);
  if (!bound) return std::nullopt;
  Group bounding = group;
  bounding.epilogue = std::move(*bound);
  bounding.output.dtype = DType::f32;
  return bounding;
}

}  // namespace kiln
