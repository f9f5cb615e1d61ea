#include <algorithm>

#include "backend/cpu/gemm.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/scalar.h"

namespace kiln::cpu {
namespace {

/// The batch axes along which the right side changes. The others only add rows.
Ints matrix_axes(const Strided& right) {
  Ints axes = axis_range(0, std::ssize(right.shape) - 2);
  std::erase_if(axes, [&](int64_t axis) { return right.strides[axis] == 0 || right.shape[axis] == 1; });
  return axes;
}

RightSides sides_of(const Strided& right, const Ints& axes) {
  RightSides sides{{right.data, right.dtype, right.strides.end()[-2], right.strides.back()}, {}, {0}};
  const Walk walk({right}, axes);
  for (int64_t matrix = 0; matrix < walk.count(); ++matrix) sides.matrix_offsets.push_back(walk.offset(0, matrix));
  return sides;
}

void add_packed(const Problem& problem, const Ints& axes, const Panels& panels, const float* right, Passes& passes) {
  const int64_t last = std::ssize(problem.operands[0].shape) - 1;
  const Strided left = words_along(problem.operands[0], last, 1, panels, passes);
  Ints row_axes = axes;
  for (const int64_t axis : other_axes(left, axes)) {
    if (axis != last) row_axes.push_back(axis);
  }
  const Walk walk({left}, row_axes);
  const int64_t matrices = Walk({left}, axes).count();
  const int64_t height = walk.count() / matrices;
  const auto locate = [walk, height, data = static_cast<const float*>(left.data)](int64_t matrix, int64_t first,
                                                                                  int64_t rows, const float** table) {
    for (int64_t i = 0; i < rows; ++i) table[i] = data + walk.offset(0, matrix * height + first + i);
  };
  add_product({.panels = panels,
               .right = right,
               .matrices = matrices,
               .rows = height,
               .locate = locate,
               .row_step = walk.step(0)},
              FusedEpilogue(passes.simd(), problem.destination, row_axes, last, panels.factors.words), passes);
}

/// Doubles and wider integers: a sum over a further axis.
void add_wide(const Problem& problem, Passes& passes) {
  const Strided& left = problem.operands[0];
  const int64_t rank = std::ssize(left.shape);
  const auto widened = [&](const Strided& view, const Ints& last_three, int64_t depth) {
    Ints from = axis_range(0, rank - 2);
    from.insert(from.end(), last_three.begin(), last_three.end());
    Ints shape = problem.destination.out.shape;
    shape.push_back(depth);
    return rearranged(view, from, shape);
  };
  Destination destination = problem.destination;
  destination.out = widened(destination.out, {rank - 2, rank - 1, -1}, 1);
  for (Strided& extra : destination.extras) extra = widened(extra, {rank - 2, rank - 1, -1}, 1);
  Expr term;
  const int first = term.input(0, left.dtype);
  term.apply(Fn::mul, first, term.input(1, left.dtype));
  add_reduce({Reduce::Kind::sum, {rank}}, term,
             {widened(left, {rank - 2, -1, rank - 1}, left.shape.back()),
              widened(problem.operands[1], {-1, rank - 1, rank - 2}, left.shape.back())},
             destination, passes);
}

}  // namespace

void plan_matmul(const Problem& problem, Passes& passes) {
  const Strided& right = problem.operands[1];
  const Factors factors{are_byte_factors(problem.operands[0].dtype, right.dtype) ? Words::pairs : Words::floats};
  if (factors.words == Words::floats && lane_type(right.dtype) != DType::f32) return add_wide(problem, passes);
  const Simd& simd = passes.simd();
  const int64_t columns = right.shape.back();
  const Panels panels =
      Panels::of(simd, factors, panel_vectors(simd, columns, factors.words)[0], 1, right.shape.end()[-2], columns);
  const Ints axes = matrix_axes(right);
  const RightSides sides = sides_of(right, axes);
  float* packed = passes.scratch_floats(std::ssize(sides.matrix_offsets) * panels.floats());
  add_packing(sides, panels, packed, passes);
  add_packed(problem, axes, panels, packed, passes);
}

void offer_matmul(const Group& group, Machine& machine, Offers& offers) {
  if (!std::holds_alternative<MatMul>(group.op) || !multiplies_words(group)) return;
  // Without the axes along which it repeats, the right side must have a fixed size and place.
  View right = group.operands[1];
  for (int axis = 0; axis < right.rank() - 2; ++axis) {
    if (right.strides[axis] == 0) right.shape[axis] = 1;
  }
  if (!right.constant || !is_static(right.shape) || !is_static(right.strides) || product(right.shape) == 0) return;
  const Strided layout{nullptr, right.dtype, evaluate(right.shape), evaluate(right.strides)};
  const Ints axes = matrix_axes(layout);
  const int64_t matrices = Walk({layout}, axes).count();
  const Simd& simd = machine.simd;
  const Factors factors = Factors::of(simd, group.operands[0].dtype);

  for (const int64_t vectors : panel_vectors(simd, layout.shape.back(), factors.words)) {
    const Panels panels = Panels::of(simd, factors, vectors, 1, layout.shape.end()[-2], layout.shape.back());
    const std::string name = strf("gemm_{}x{}", simd.tile_rows[vectors], panels.width);
    const auto cycles = [=, &group, &simd](const Bindings& sizes) {
      const int64_t rows = product(group.output.shape).evaluate(sizes) / panels.columns / matrices;
      return static_cast<double>(matrices) * product_cycles(simd, panels, rows);
    };
    const auto load = [=, &machine, left = group.operands[0].dtype](Weights& weights) -> Planner {
      const Factors exact = Factors::of(machine.simd, left, weights.host(right), right.rank() - 2);
      const Panels loaded = Panels::of(machine.simd, exact, vectors, 1, panels.channels, panels.columns);
      const auto pack = [&](const Strided& from, float* to, Passes& passes) {
        add_packing(sides_of(from, axes), loaded, to, passes);
      };
      const float* packed =
          pack_constant(machine, weights, right, strf("{} {}", name, exact.lifted), matrices * loaded.floats(), pack);
      return [=](const Problem& problem, Passes& passes) { add_packed(problem, axes, loaded, packed, passes); };
    };
    offers.push_back({.name = name, .cycles = cycles, .load = load, .packs_operand_1 = true});
  }
}

}  // namespace kiln::cpu
