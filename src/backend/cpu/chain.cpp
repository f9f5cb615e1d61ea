#include "backend/cpu/chain.h"

#include <algorithm>
#include <cmath>

namespace kiln::cpu {

std::optional<Patch> as_rows(const Strided& view, DType dtype, const Ints& row_axes, int64_t column_axis) {
  const Walk rows({view}, row_axes);
  const bool adjacent = view.strides[column_axis] == 1 || view.shape[column_axis] == 1;
  if (view.dtype != dtype || !adjacent || !rows.is_one_run()) return std::nullopt;
  return Patch{view.data, dtype, rows.step(0)};
}

Chain::Chain(const Expr& expr) : steps_(expr.steps()) {
  for (int at = 0; at < std::ssize(steps_); ++at) {
    if (steps_[at].fn == Fn::input && steps_[at].integer == 0) end_ = at;
  }
}

bool Chain::take(Fn fn, DType dtype) {
  const std::vector<int> next = users(end_);
  if (next.size() != 1 || steps_[next[0]].fn != fn || steps_[next[0]].dtype != dtype) return false;
  end_ = next[0];
  return true;
}

std::optional<float> Chain::take_leak() {
  const std::vector<int> next = users(end_);
  if (next.size() != 3 || !is(next[2], Fn::select)) return std::nullopt;
  const auto [test, if_true, if_false] = steps_[next[2]].args;
  const Expr::Step& comparison = steps_[test];
  if (comparison.fn != Fn::less && comparison.fn != Fn::less_equal) return std::nullopt;
  const bool below = comparison.args[0] == end_;
  const int scaled = below ? if_true : if_false;
  if (std::minmax(test, scaled) != std::minmax(next[0], next[1]) || !is(scaled, Fn::mul)) return std::nullopt;
  const Expr::Step& bound = steps_[other_operand(test)];
  const Expr::Step& slope = steps_[other_operand(scaled)];
  if (!is_finite(bound) || bound.real != 0 || !is_finite(slope)) return std::nullopt;
  if (users(test).size() != 1 || users(scaled).size() != 1) return std::nullopt;
  end_ = next[2];
  return static_cast<float>(slope.real);
}

void Chain::take_activation(Finish& finish) {
  const auto bound = [](float& into) {
    return [&into](const Expr::Step& step) {
      into = static_cast<float>(step.real);
      return is_finite(step);
    };
  };
  if (take(Fn::max, bound(finish.low))) {
    const bool clamps = take(Fn::min, bound(finish.high));
    finish.activation = clamps ? Finish::Activation::clamp : Finish::Activation::at_least;
  } else if (const std::optional<float> slope = take_leak()) {
    finish.activation = Finish::Activation::leak;
    finish.slope = *slope;
  }
}

Expr Chain::rest() const {
  Expr rest;
  std::vector<int> moved;
  for (Expr::Step step : steps_) {
    for (int i = 0; i < arity(step.fn); ++i) step.args[i] = moved[step.args[i]];
    moved.push_back(std::ssize(moved) == end_ ? rest.input(0, step.dtype) : rest.add(step));
  }
  return rest.rooted_at(moved.back());
}

bool Chain::is_finite(const Expr::Step& step) { return step.fn == Fn::constant && std::isfinite(step.real); }

std::vector<int> Chain::users(int step) const {
  std::vector<int> found;
  for (int at = 0; at < std::ssize(steps_); ++at) {
    for (int i = 0; i < arity(steps_[at].fn); ++i) {
      if (steps_[at].args[i] == step) found.push_back(at);
    }
  }
  return found;
}

}  // namespace kiln::cpu
