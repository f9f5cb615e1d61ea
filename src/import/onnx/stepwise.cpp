// Operators that work in steps, each of which is a formula: they become loops.
#include <array>
#include <cmath>

#include "import/control.h"
#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

/// So few steps are written out, which spares a run its waits for the host.
constexpr int64_t few_steps = 8;

/// Clears column `k` of matrices [count, n, n] below the diagonal, once its largest element has been swapped onto that.
Values eliminate(Value matrices, Value determinants, Value k) {
  Graph& graph = matrices.graph();
  const Value row = positions(graph, matrices.dim(1), 1, 2);
  const Value sizes = abs(gather(matrices, k, 2));
  const Value best = reduce(Reduce::Kind::arg_max, where(k <= row, sizes, -1), {1});
  const Value swapped = where(equal(row, k), best, where(equal(row, best), k, row));
  matrices = gather_at(matrices, {positions(graph, matrices.dim(0), 0, 2), swapped});
  const Value column = gather(matrices, k, 2);
  const Value pivot = insert_axes(gather(column, k, 1), {1});
  const Value factors = where((k < row) & (abs(pivot) > 0), column / pivot, 0);
  return {matrices - insert_axes(factors, {2}) * insert_axes(gather(matrices, k, 1), {1}),
          determinants * where(equal(best, k), pivot, -pivot)};
}

Value determinant(Call& c) {
  const Value x = c[0];
  expect_rank(x, 2, most_axes, "the input");
  c.graph().require(Check::Relation::equal, x.dim(-2), x.dim(-1), "the matrices must be square");
  const Shape batch = sizes_between(x, 0, x.rank() - 2);
  const Value matrices = reshape(cast(x, DType::f64), {product(batch), x.dim(-1), x.dim(-1)});
  const Value ones = broadcast_to(scalar(matrices, 1), {product(batch), 1});
  const auto step = [](const Iteration& at) { return eliminate(at.carried[0], at.carried[1], at.number); };
  return cast(reshape(repeat(c.foresight(), x.dim(-1), {matrices, ones}, step, few_steps)[1], batch), x.dtype());
}

/// For each of `cells` along an axis of `size`, whether each position lies in it: bool [cells, size].
Value inside_cells(Value first, Value last, int64_t cells, const Dim& size) {
  Graph& graph = first.graph();
  const Value side = max(last - first + 1, scalar(first, 1)) / static_cast<double>(cells);
  const Value cell = cast(positions(graph, cells, 0, 2), DType::f32);
  const Value at = cast(positions(graph, size, 1, 2), DType::f32) - first;
  return (floor(cell * side) <= at) & (at < apply(Fn::ceil, {(cell + 1) * side}));
}

/// All regions at once would need a copy of the image for each.
Value max_roi_pool(Call& c) {
  const Value x = c[0];
  expect_rank(x, 4, 4, "the input");
  expect_rank(c[1], 2, 2, "the regions");
  c.graph().require(Check::Relation::equal, c[1].dim(1), 5, "a region is an image's number and two corners");
  const Ints cells = c.integers("pooled_shape");
  if (cells.size() != 2 || cells[0] < 1 || cells[1] < 1) fail("\"pooled_shape\" must be a height and a width");
  const Value images = cast(remove_axes(slice(c[1], 1, 0, 1), {1}), DType::i64);
  const Value scaled = cast(slice(c[1], 1, 1, 4), DType::f32) * c.real("spatial_scale", 1);
  const Value corners = cast(scaled + apply(Fn::sign, {scaled}) * 0.5, DType::i64);  // Halves go away from 0.

  const auto pool_one = [&](const Iteration& at) {
    const auto corner = [&](int64_t which) { return cast(slice(at.row(corners), 0, which, 1), DType::f32); };
    const Value down = inside_cells(corner(1), corner(3), cells[0], x.dim(2));
    const Value across = inside_cells(corner(0), corner(2), cells[1], x.dim(3));
    const auto greatest = [](Value values, int64_t axis) {
      return remove_axes(reduce(Reduce::Kind::max, values, {axis}), {axis});
    };
    const Value image = insert_axes(gather(at.outer(x), at.row(images), 0), {1});
    const Value bands = greatest(where(insert_axes(down, {2}), image, -INFINITY), 2);
    const Value y = greatest(where(across, insert_axes(bands, {2}), -INFINITY), 3);
    return Values{where(insert_axes(greatest(down, 1), {1}) & greatest(across, 1), y, 0)};
  };
  return repeat(c.foresight(), c[1].dim(0), {}, pool_one)[0];
}

/// Each head keeps a matrix of keys by values. A token decays it, adds to it, and then reads it with its query.
Values linear_attention(Call& c) {
  c.ignore({"chunk_size"});
  const int64_t key_heads = c.positive("kv_num_heads");
  const int64_t query_heads = c.positive("q_num_heads");
  const int64_t heads = c.integer("v_num_heads", 0) == 0 ? key_heads : c.positive("v_num_heads");
  const auto shares = [&](const Dim& whole, const Dim& parts) {
    return divide_evenly(c.graph(), whole, parts, "the heads must divide evenly");
  };
  // Everything is [time, batch, key heads, states of each, rows, columns], where a size of 1 broadcasts.
  const auto by_token = [&](size_t input, const Dim& outer, const Dim& inner, const Dim& rows) {
    expect_rank(c[input], 3, 3, strf("input {}", input));
    const Value x = swap_axes(cast(c.with_fixed_last_axis(c[input], "the width of the heads"), DType::f32), 0, 1);
    return split_axis(x, 2, {outer, inner, rows, shares(x.dim(2), outer * inner * rows)});
  };
  const Dim states = shares(heads, key_heads);
  const Value q = by_token(0, key_heads, 1, shares(query_heads, key_heads));
  const Value k = by_token(1, key_heads, 1, 1);
  const Value v = by_token(2, key_heads, states, 1);
  const std::string_view rule = c.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const Value decay = rule.starts_with("gated") ? exp(swap_axes(by_token(4, key_heads, states, 1), 4, 5)) : Value();
  Value rate;
  if (rule.ends_with("delta")) {
    expect_rank(c[5], 3, 3, "beta");
    const bool shared = c.fixed_size(c[5].dim(2), "the number of update rates") == 1;
    rate = shared ? by_token(5, 1, 1, 1) : by_token(5, key_heads, states, 1);
  }
  const Shape state_shape{q.dim(1), key_heads, states, k.dim(5), v.dim(5)};
  const Value first = c.has(3) ? reshape(cast(c[3], DType::f32), state_shape) : broadcast_to(scalar(q, 0), state_shape);

  const auto step = [&](const Iteration& at) {
    Value state = decay ? at.carried[0] * at.row(decay) : at.carried[0];
    const Value key = at.row(k);
    const Value update = rate ? at.row(rate) * (at.row(v) - matmul(key, state)) : at.row(v);
    state = state + swap_axes(key, 3, 4) * update;
    Values results{state, matmul(at.row(q), state)};
    if (c.wants(2)) results.push_back(state);
    return results;
  };
  const Values results = repeat(c.foresight(), q.dim(0), {first}, step, few_steps);

  const Value read = merge_axes(swap_axes(results[1], 0, 1), 2, 6);
  const double scale = c.real("scale", 0);
  const DType state_dtype = c[c.has(3) ? 3 : 0].dtype();
  return {cast(scale == 0 ? read / sqrt(size_scalar(read, k.dim(5))) : read * scale, c[0].dtype()),
          cast(merge_axes(results[0], 1, 3), state_dtype),
          c.wants(2) ? cast(merge_axes(swap_axes(results[2], 0, 1), 2, 4), state_dtype) : Value()};
}

constexpr auto stepwise_table = std::to_array<Operator>({
    {"Det", determinant},
    {"LinearAttention", linear_attention},
    {"MaxRoiPool", max_roi_pool},
});

}  // namespace

Family stepwise_operators() { return stepwise_table; }

}  // namespace kiln::onnx
