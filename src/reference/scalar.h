// The reference's arithmetic on single elements.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/expr.h"

namespace kiln::reference {

/// A float is in `real`; anything else is in `integer` (a u64 as its bits).
struct Scalar {
  double real = 0;
  int64_t integer = 0;
};

/// The value that the low bits have in `dtype`.
int64_t wrapped(uint64_t bits, DType dtype);
Scalar convert(Scalar value, DType from, DType to);
/// Any function of one or two operands of type `dtype`, except a cast.
Scalar compute(Fn fn, DType dtype, Scalar a, Scalar b = {});

/// Evaluates one expression many times.
class Calculator {
 public:
  explicit Calculator(const Expr& expr) : steps_(expr.steps()), values_(steps_.size()) {}
  Scalar operator()(const std::vector<Scalar>& inputs);

 private:
  std::vector<Expr::Step> steps_;
  std::vector<Scalar> values_;
};

}  // namespace kiln::reference
