// Scalar expressions: the bodies of Map nodes and of fused epilogues.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"

namespace kiln {

/// Operands have one type, which is the result's too, unless a comment says otherwise. FP16 and BF16 steps are
/// computed in FP32 and not rounded. Integers wrap around. Plans store the names, so the order is free.
enum class Fn : uint8_t {
  input,
  constant,
  /// Always rounds. To an integer it truncates and saturates a float (NaN gives 0), and wraps an integer.
  cast,
  // One operand of any numeric type.
  neg,
  abs,
  sign,
  // One floating operand. `round` takes ties to even.
  floor,
  ceil,
  round,
  sqrt,
  exp,
  log,
  erf,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  sigmoid,
  softplus,
  silu,
  mish,
  gelu,
  gelu_tanh,
  /// Of a boolean or an integer.
  bit_not,
  add,
  sub,
  mul,
  /// Integers truncate towards zero, and give 0 for a divisor of 0, as `rem` and `mod` do.
  div,
  /// `rem` has the sign of the dividend, `mod` that of the divisor.
  rem,
  mod,
  /// An integer to a negative power is 0, unless it is 1 or -1.
  pow,
  /// NaN if either operand is.
  min,
  max,
  // Of booleans or integers. A shift by the width or more gives 0.
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  // These give a boolean.
  equal,
  less,
  less_equal,
  /// A boolean, then the values for true and for false.
  select,
};

std::string_view name_of(Fn fn);
/// Fails for an unknown name.
Fn fn_named(std::string_view name);
int arity(Fn fn);

/// Steps in order of evaluation; the last is the result. Building checks types.
class Expr {
 public:
  struct Step {
    Fn fn = Fn::constant;
    DType dtype = DType::f32;
    std::array<int, 3> args{-1, -1, -1};  ///< Earlier steps.
    double real = 0;                      ///< A floating constant.
    int64_t integer = 0;                  ///< Any other constant (a u64 as its bits), or an input's number.

    bool operator==(const Step& other) const;
  };

  /// Its input 0, unchanged.
  static Expr identity(DType dtype);

  // Each of these returns the number of a step, reusing an equal one. Finish with `rooted_at`.
  int input(int number, DType dtype);
  /// Floating types other than f64 keep FP32's precision.
  int real(double value, DType dtype);
  int integer(int64_t value, DType dtype);
  int cast(int step, DType dtype);
  int apply(Fn fn, int a, int b = -1, int c = -1);
  /// Adds a step whose `args` already refer to this expression.
  int add(const Step& step);
  /// Copies `other` in, with `inputs[i]` as its input i.
  int inline_call(const Expr& other, const std::vector<int>& inputs);
  /// Only what `step` needs, with it as the result. Inputs keep their numbers.
  Expr rooted_at(int step) const;

  const std::vector<Step>& steps() const { return steps_; }
  const Step& result() const { return steps_.back(); }
  DType dtype() const { return result().dtype; }
  bool is_identity() const { return steps_.size() == 1 && result().fn == Fn::input && result().integer == 0; }
  bool uses_input(int number) const;
  /// Exact: unequal expressions have unequal texts.
  std::string text() const;
  bool operator==(const Expr&) const = default;

 private:
  int intern(const Step& step);
  std::vector<Step> steps_;
};

}  // namespace kiln
