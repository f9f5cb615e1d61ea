// Finds the steps of an epilogue that a kernel can take itself.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/cpu/layout.h"

namespace kiln::cpu {

/// The view as evenly spaced rows of adjacent elements of this type, if it is that.
std::optional<Patch> as_rows(const Strided& view, DType dtype, const Ints& row_axes, int64_t column_axis);

/// Follows the result through an expression, for as long as nothing else needs the values that it leaves behind.
class Chain {
 public:
  explicit Chain(const Expr& expr);

  /// If the next step is `fn` of the chain's end and something that `accept` takes, moves on to it.
  template <class Accept>
  bool take(Fn fn, const Accept& accept, DType dtype = DType::f32) {
    const std::vector<int> next = users(end_);
    if (next.size() != 1 || !is(next[0], fn, dtype)) return false;
    if ((fn == Fn::div && steps_[next[0]].args[0] != end_) || !accept(steps_[other_operand(next[0])])) return false;
    end_ = next[0];
    return true;
  }
  /// The same for a function of one operand that gives exactly this type.
  bool take(Fn fn, DType dtype);
  /// Takes an activation, and before or after it the sum with something that `addend` takes.
  template <class Accept>
  void take_finish(Finish& finish, const Accept& addend) {
    finish.adds_first = take(Fn::add, addend);
    take_activation(finish);
    if (!finish.adds_first) take(Fn::add, addend);
  }

  bool is_complete() const { return end_ + 1 == std::ssize(steps_); }
  /// What is left, with the chain's end as input 0.
  Expr rest() const;

  static bool is_finite(const Expr::Step& step);

 private:
  void take_activation(Finish& finish);
  /// Takes x < 0 ? slope * x : x, however it compares.
  std::optional<float> take_leak();
  bool is(int step, Fn fn, DType dtype = DType::f32) const {
    return steps_[step].fn == fn && computed_as(steps_[step].dtype) == dtype;
  }
  int other_operand(int step) const { return steps_[step].args[steps_[step].args[0] == end_ ? 1 : 0]; }
  /// Once for each use.
  std::vector<int> users(int step) const;

  std::span<const Expr::Step> steps_;
  int end_ = -1;
};

}  // namespace kiln::cpu
