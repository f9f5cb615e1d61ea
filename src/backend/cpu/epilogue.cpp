#include "backend/cpu/epilogue.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kiln::cpu {
namespace {

std::vector<Strided> views_of(const Destination& destination) {
  std::vector<Strided> views{destination.out};
  views.insert(views.end(), destination.extras.begin(), destination.extras.end());
  return views;
}

/// The view as evenly spaced rows of adjacent floats, if it is that.
std::optional<Patch> as_rows(const Strided& view, const Ints& row_axes, int64_t column_axis) {
  const Walk rows({view}, row_axes);
  const bool adjacent = view.strides[column_axis] == 1 || view.shape[column_axis] == 1;
  if (view.dtype != DType::f32 || !adjacent || !rows.is_one_run()) return std::nullopt;
  return Patch{view.data, DType::f32, rows.step(0)};
}

/// Follows the result through an expression, for as long as nothing else needs the values that it leaves behind.
class Chain {
 public:
  explicit Chain(const Expr& expr) : steps_(expr.steps()) {
    for (int at = 0; at < std::ssize(steps_); ++at) {
      if (steps_[at].fn == Fn::input && steps_[at].integer == 0) end_ = at;
    }
  }

  /// If the next step is `fn` of the chain's end and something that `accept` takes, moves on to it.
  template <class Accept>
  bool take(Fn fn, const Accept& accept) {
    const std::vector<int> next = users(end_);
    if (next.size() != 1 || !is(next[0], fn) || !accept(steps_[other_operand(next[0])])) return false;
    end_ = next[0];
    return true;
  }

  /// Takes x < 0 ? slope * x : x, however it compares.
  std::optional<float> take_leak() {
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

  /// What is left, with the chain's end as input 0.
  Expr rest() const {
    Expr rest;
    std::vector<int> moved;
    for (Expr::Step step : steps_) {
      for (int i = 0; i < arity(step.fn); ++i) step.args[i] = moved[step.args[i]];
      moved.push_back(std::ssize(moved) == end_ ? rest.input(0, step.dtype) : rest.add(step));
    }
    return rest.rooted_at(moved.back());
  }

  static bool is_finite(const Expr::Step& step) { return step.fn == Fn::constant && std::isfinite(step.real); }

 private:
  bool is(int step, Fn fn) const { return steps_[step].fn == fn && computed_as(steps_[step].dtype) == DType::f32; }
  int other_operand(int step) const { return steps_[step].args[steps_[step].args[0] == end_ ? 1 : 0]; }

  /// Once for each use.
  std::vector<int> users(int step) const {
    std::vector<int> found;
    for (int at = 0; at < std::ssize(steps_); ++at) {
      for (int i = 0; i < arity(steps_[at].fn); ++i) {
        if (steps_[at].args[i] == step) found.push_back(at);
      }
    }
    return found;
  }

  const std::vector<Expr::Step>& steps_;
  int end_ = -1;
};

void take_activation(Chain& chain, Finish& finish) {
  const auto bound = [](float& into) {
    return [&into](const Expr::Step& step) {
      into = static_cast<float>(step.real);
      return Chain::is_finite(step);
    };
  };
  if (chain.take(Fn::max, bound(finish.low))) {
    const bool clamps = chain.take(Fn::min, bound(finish.high));
    finish.activation = clamps ? Finish::Activation::clamp : Finish::Activation::at_least;
  } else if (const std::optional<float> slope = chain.take_leak()) {
    finish.activation = Finish::Activation::leak;
    finish.slope = *slope;
  }
}

}  // namespace

Destination store_in(const Strided& out) { return {Expr::identity(out.dtype), {}, out}; }

Epilogue::Epilogue(const Simd& simd, const Destination& destination, const Ints& row_axes, const Ints& column_axes)
    : evaluator_(simd, destination.expr),
      views_(views_of(destination)),
      rows_(views_, row_axes),
      columns_(views_, column_axes) {}

void Epilogue::write(Patch result, int64_t row, int64_t rows, int64_t column, int64_t columns, Workspace& workspace,
                     int64_t row_step) const {
  auto* patches = workspace.get<Patch>(Workspace::Use::patches, std::ssize(views_));
  while (rows > 0) {
    const int64_t run = std::min(rows, rows_.run_from(row));
    for (size_t i = 0; i < views_.size(); ++i) {
      const Patch whole{views_[i].data, views_[i].dtype, rows_.step(i) * row_step, columns_.step(i)};
      patches[i] = whole.moved(rows_.offset(i, row) + column * whole.column_stride);
    }
    const Patch out = std::exchange(patches[0], result);
    evaluator_.run({patches, views_.size()}, out, run, columns, workspace);
    result = result.at(run, 0);
    row += run;
    rows -= run;
  }
}

FusedEpilogue::FusedEpilogue(const Simd& simd, const Destination& destination, const Ints& row_axes,
                             int64_t column_axis)
    : out_(as_rows(destination.out, row_axes, column_axis)) {
  const auto extra = [&](const Expr::Step& step) -> std::optional<Rows> {
    if (step.fn != Fn::input || step.integer == 0) return std::nullopt;
    const std::optional<Patch> rows = as_rows(destination.extras[step.integer - 1], row_axes, column_axis);
    if (!rows) return std::nullopt;
    return Rows{static_cast<const float*>(rows->data), rows->row_stride};
  };
  const auto bias = [&](const Expr::Step& step) {
    const std::optional<Rows> rows = extra(step);
    if (rows && rows->stride == 0) finish_.bias = rows->data;
    return rows && rows->stride == 0;
  };
  const auto addend = [&](const Expr::Step& step) {
    finish_.addend = extra(step).value_or(Rows{});
    return extra(step).has_value();
  };

  Chain chain(destination.expr);
  chain.take(Fn::add, bias);
  finish_.adds_first = chain.take(Fn::add, addend);
  take_activation(chain, finish_);
  if (!finish_.adds_first) chain.take(Fn::add, addend);
  const Destination rest{chain.rest(), destination.extras, destination.out};
  if (!out_ || !rest.expr.is_identity()) rest_.emplace(simd, rest, row_axes, Ints{column_axis});
}

Finish FusedEpilogue::finish_at(int64_t row, int64_t column) const {
  Finish finish = finish_;
  if (finish.bias != nullptr) finish.bias += column;
  if (finish.addend.data != nullptr) finish.addend.data += row * finish.addend.stride + column;
  return finish;
}

}  // namespace kiln::cpu
