// Formulas on values, for importers, rewrite rules and the layer API. Axes here are never negative.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace kiln {

Value constant(Graph& graph, Tensor value);
/// A tensor of no axes with the type of `like`.
Value scalar(Value like, double value);

/// Broadcasts as NumPy does.
Value map(Expr expr, std::vector<Value> inputs);
Value apply(Fn fn, const std::vector<Value>& operands);
Value cast(Value x, DType dtype);

inline Value operator+(Value a, Value b) { return apply(Fn::add, {a, b}); }
inline Value operator-(Value a, Value b) { return apply(Fn::sub, {a, b}); }
inline Value operator*(Value a, Value b) { return apply(Fn::mul, {a, b}); }
inline Value operator/(Value a, Value b) { return apply(Fn::div, {a, b}); }
inline Value operator+(Value a, double b) { return a + scalar(a, b); }
inline Value operator-(Value a, double b) { return a - scalar(a, b); }
inline Value operator*(Value a, double b) { return a * scalar(a, b); }
inline Value operator/(Value a, double b) { return a / scalar(a, b); }

Value reshape(Value x, Shape shape);
/// Adds leading axes of size 1.
Value with_rank(Value x, int rank);
/// Output axis i is input axis `order[i]`.
Value transpose(Value x, const Ints& order);
Value slice(Value x, int64_t axis, const Dim& start, const Dim& length, int64_t step = 1);
Value broadcast_to(Value x, const Shape& shape);
Value concat(const std::vector<Value>& parts, int64_t axis);
Value reduce(Reduce::Kind kind, Value x, Ints axes);
/// As NumPy's: batch axes broadcast, and either side may be a vector.
Value matmul(Value a, Value b);

/// The order of axes, if `x` is a Reindex that only transposes.
std::optional<Ints> transposition(Value x);

}  // namespace kiln
