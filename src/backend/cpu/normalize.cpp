// Softmax and Norm. In general each is two reductions and a map; along adjacent floats, one visit to each row.
#include <algorithm>
#include <cmath>

#include "backend/cpu/kernels.h"

namespace kiln::cpu {
namespace {

/// Reduces `term` of the inputs into scratch memory, and returns `finish` of that and of `earlier` statistics,
/// broadcast to their shape.
Strided statistic(const Reduce& op, const Expr& term, const std::vector<Strided>& inputs, const Expr& finish,
                  Passes& passes, std::vector<Strided> earlier = {}) {
  Ints shape = inputs[0].shape;
  for (const int64_t axis : op.axes) shape[axis] = 1;
  const Strided values = passes.scratch(term.dtype(), shape, in_memory_order(other_axes(inputs[0], {}), inputs[0]));
  for (Strided& each : earlier) each.shape = shape;
  add_reduce(op, term, inputs, {finish, std::move(earlier), values}, passes);
  return broadcast(values, inputs[0].shape);
}

/// Writes `body` of x and its statistics to the destination.
void add_result(const Expr& body, const Strided& x, const std::vector<Strided>& statistics,
                const Destination& destination, Passes& passes) {
  Destination joined{{}, statistics, destination.out};
  Expr expr = body;
  std::vector<int> inputs(destination.extras.size() + 1, static_cast<int>(body.steps().size()) - 1);
  for (const Expr::Step& step : destination.expr.steps()) {
    if (step.fn != Fn::input || step.integer == 0) continue;
    joined.extras.push_back(destination.extras[step.integer - 1]);
    inputs[step.integer] = expr.input(static_cast<int>(joined.extras.size()), step.dtype);
  }
  const int result = expr.inline_call(destination.expr, inputs);
  joined.expr = expr.rooted_at(result);
  add_map(x, joined, passes);
}

/// The name under which the epilogue takes the result, so that the two can be joined.
DType result_type(const Strided& x, const Destination& destination) {
  for (const Expr::Step& step : destination.expr.steps()) {
    if (step.fn == Fn::input && step.integer == 0) return step.dtype;
  }
  return x.dtype;
}

int deviation(Expr& expr, DType dtype) {
  const int x = expr.input(0, dtype);
  return expr.apply(Fn::sub, x, expr.input(1, dtype));
}

/// log(others + peaks), right to the last digit where it is near 0: the quotient undoes the rounding of the total.
Expr logarithm_of_total(DType dtype) {
  Expr expr;
  const int one = expr.real(1, dtype);
  const int excess = expr.apply(Fn::add, expr.input(0, dtype), expr.apply(Fn::sub, expr.input(1, dtype), one));
  const int total = expr.apply(Fn::add, excess, one);
  const int undo = expr.apply(Fn::div, excess, expr.apply(Fn::sub, total, one));
  const int logarithm = expr.apply(Fn::mul, expr.apply(Fn::log, total), undo);
  return expr.rooted_at(expr.apply(Fn::select, expr.apply(Fn::equal, total, one), excess, logarithm));
}

using RowFunction = std::function<void(const float* in, float* out, int64_t count)>;

void add_rows(const Problem& problem, int64_t axis, const RowFunction& function, Passes& passes) {
  const Strided x = floats_along(problem.operands[0], axis, passes);
  const Ints row_axes = in_memory_order(other_axes(x, {axis}), x);
  const Walk walk({x}, row_axes);
  const Epilogue epilogue(passes.simd(), problem.destination, row_axes, {axis});
  const int64_t length = x.shape[axis];
  const int64_t pitch = round_up(length, 16);
  const int64_t height = divide_up(2048, pitch);
  passes.add_ranges(walk.count(), 2 * length, [=](int64_t first, int64_t end, Workspace& workspace) {
    auto* results = workspace.get<float>(Workspace::Use::results, height * pitch);
    for (int64_t row = first; row < end; row += height) {
      const int64_t rows = std::min(height, end - row);
      for (int64_t i = 0; i < rows; ++i) {
        function(static_cast<const float*>(x.data) + walk.offset(0, row + i), results + i * pitch, length);
      }
      epilogue.write({results, DType::f32, pitch}, row, rows, 0, length, workspace);
    }
  });
}

void plan_rows(const Problem& problem, Passes& passes) {
  const Simd* simd = &passes.simd();
  if (const auto* norm = std::get_if<Norm>(&problem.op)) {
    const auto normalize = [simd, op = *norm](const float* in, float* out, int64_t count) {
      simd->normalize(in, op.centred, static_cast<float>(op.epsilon), out, count);
    };
    return add_rows(problem, norm->axes[0], normalize, passes);
  }
  const auto softmax = [simd](const float* in, float* out, int64_t count) {
    const float share = 1 / simd->exponentiate(in, 1, nullptr, out, count);
    simd->blend(&out, &share, 1, out, count);
  };
  add_rows(problem, std::get<Softmax>(problem.op).axis, softmax, passes);
}

}  // namespace

void add_softmax(const Softmax& op, const Strided& x, const Destination& destination, Passes& passes) {
  const DType dtype = computed_as(x.dtype);
  const Expr same = Expr::identity(dtype);
  const Strided greatest = statistic({Reduce::Kind::max, {op.axis}}, same, {x}, same, passes);

  const Reduce sum{Reduce::Kind::sum, {op.axis}};
  Expr power;
  const int exponent = deviation(power, dtype);
  const int term = power.apply(Fn::exp, exponent);
  Strided total;
  if (op.logarithm) {
    // The peak's own 1 is kept out of the sum, where it would swallow the small terms that make its result.
    const int zero = power.real(0, dtype);
    const int is_peak = power.apply(Fn::equal, exponent, zero);
    const Strided peaks = statistic(sum, power.rooted_at(power.cast(is_peak, dtype)), {x, greatest}, same, passes);
    const Expr others = power.rooted_at(power.apply(Fn::select, is_peak, zero, term));
    total = statistic(sum, others, {x, greatest}, logarithm_of_total(dtype), passes, {peaks});
  } else {
    total = statistic(sum, power, {x, greatest}, same, passes);
  }

  const DType named = result_type(x, destination);
  Expr body;
  const int shifted = deviation(body, named);
  const int numerator = op.logarithm ? shifted : body.apply(Fn::exp, shifted);
  body.apply(op.logarithm ? Fn::sub : Fn::div, numerator, body.input(2, named));
  add_result(body, x, {greatest, total}, destination, passes);
}

void plan_norm(const Problem& problem, Passes& passes) {
  const auto& op = std::get<Norm>(problem.op);
  const Strided& x = problem.operands[0];
  const DType dtype = computed_as(x.dtype);
  const Reduce mean{Reduce::Kind::mean, op.axes};
  const Expr same = Expr::identity(dtype);
  const auto centred = [&](Expr& expr, DType type) { return op.centred ? deviation(expr, type) : expr.input(0, type); };
  std::vector inputs{x};
  if (op.centred) inputs.push_back(statistic(mean, same, {x}, same, passes));

  Expr square;
  const int term = centred(square, dtype);
  square.apply(Fn::mul, term, term);
  Expr root = same;
  root.apply(Fn::sqrt, root.apply(Fn::add, 0, root.real(op.epsilon, dtype)));
  inputs.push_back(statistic(mean, square, inputs, root, passes));

  const DType named = result_type(x, problem.destination);
  Expr body;
  const int numerator = centred(body, named);
  body.apply(Fn::div, numerator, body.input(op.centred ? 2 : 1, named));
  add_result(body, x, {inputs.begin() + 1, inputs.end()}, problem.destination, passes);
}

void offer_row_normalization(const Group& group, Offers& offers) {
  int64_t axis = -1;
  if (const auto* norm = std::get_if<Norm>(&group.op); norm != nullptr && norm->axes.size() == 1) axis = norm->axes[0];
  if (const auto* op = std::get_if<Softmax>(&group.op); op != nullptr && !op->logarithm) axis = op->axis;
  if (axis < 0 || group.result_dtype() != DType::f32 || group.operands[0].strides[axis] != 1) return;
  offers.push_back({.name = "rows",
                    .cycles = [&group](const Bindings& sizes) { return group.bytes(sizes) / 8; },
                    .load = [](Weights&) -> Planner { return plan_rows; }});
}

}  // namespace kiln::cpu
