// Matrix products and Einstein sums.
#include <array>

#include "import/einsum.h"
#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

Value scaled(Value x, double factor) {
  if (factor == 1) return x;
  return is_floating(x.dtype()) ? x * factor : cast(cast(x, DType::f64) * factor, x.dtype());
}

Value gemm(Call& c) {
  c.ignore({"broadcast"});
  const auto matrix = [&](size_t input, std::string_view transposed) {
    const Value x = c[input];
    if (input == 1 || c.opset() < 29) expect_rank(x, 2, 2, strf("input {}", input));
    return c.flag(transposed) && x.rank() > 1 ? swap_axes(x, x.rank() - 2, x.rank() - 1) : x;
  };
  const Value a = matrix(0, "transA");
  const Value y = scaled(matmul(a, matrix(1, "transB")), c.real("alpha", 1));
  const double beta = c.real("beta", 1);
  return c.has(2) && beta != 0 ? y + scaled(fitted_to(c[2], y), beta) : y;
}

/// Each row of the input times each of the matrices that it chooses.
Value grouped_product(Call& c) {
  expect_rank(c[0], 2, 2, "the input");
  expect_rank(c[1], 3, 3, "the weights");
  expect_rank(c[2], 2, 2, "the indices of the groups");
  const Value x = c[0];
  const Value weights = c.flag("transB") ? swap_axes(c[1], 1, 2) : c[1];
  const Value groups = cast(c[2], DType::i64);
  c.graph().require(Check::Relation::equal, groups.dim(0), x.dim(0), "each row needs its indices");
  // A few rows fetch their matrices. For more, it is cheaper to multiply by all and then choose.
  const Value y = provably_at_most(product(groups.shape()), weights.dim(0))
                      ? remove_axes(matmul(insert_axes(x, {1, 2}), gather(weights, groups, 0)), {2})
                      : gather_at(matmul(x, weights), {groups, positions(c.graph(), x.dim(0), 0, 2)});
  return c.has(3) ? y + fitted_to(gather(c[3], groups, 0), y) : y;
}

constexpr auto products_table = std::to_array<Operator>({
    {"Einsum", [](Call& c) { return einsum(std::string(c.text("equation")), c.inputs()); }},
    {"Gemm", gemm},
    {"GroupedMatMul", grouped_product},
    {"MatMul", [](Call& c) { return matmul(c[0], c[1]); }},
});

}  // namespace

Family product_operators() { return products_table; }

}  // namespace kiln::onnx
