// More formulas on values, for the importers of every format. Axes here are never negative.
#pragma once

#include <string_view>

#include "graph/builder.h"

namespace kiln {

inline Value operator-(Value x) { return apply(Fn::neg, {x}); }
inline Value operator-(double a, Value b) { return scalar(b, a) - b; }
inline Value operator/(double a, Value b) { return scalar(b, a) / b; }
inline Value operator<(Value a, Value b) { return apply(Fn::less, {a, b}); }
inline Value operator<=(Value a, Value b) { return apply(Fn::less_equal, {a, b}); }
inline Value operator<(Value a, double b) { return a < scalar(a, b); }
inline Value operator>(Value a, double b) { return scalar(a, b) < a; }
inline Value operator&(Value a, Value b) { return apply(Fn::bit_and, {a, b}); }
inline Value operator|(Value a, Value b) { return apply(Fn::bit_or, {a, b}); }
inline Value operator~(Value x) { return apply(Fn::bit_not, {x}); }

inline Value equal(Value a, Value b) { return apply(Fn::equal, {a, b}); }
inline Value where(Value test, Value a, Value b) { return apply(Fn::select, {test, a, b}); }
inline Value where(Value test, Value a, double b) { return where(test, a, scalar(a, b)); }
inline Value min(Value a, Value b) { return apply(Fn::min, {a, b}); }
inline Value max(Value a, Value b) { return apply(Fn::max, {a, b}); }
inline Value clamp(Value x, double least, double greatest) {
  return min(max(x, scalar(x, least)), scalar(x, greatest));
}
inline Value abs(Value x) { return apply(Fn::abs, {x}); }
inline Value floor(Value x) { return apply(Fn::floor, {x}); }
inline Value sqrt(Value x) { return apply(Fn::sqrt, {x}); }
inline Value exp(Value x) { return apply(Fn::exp, {x}); }
inline Value log(Value x) { return apply(Fn::log, {x}); }
inline Value pow(Value x, double power) { return apply(Fn::pow, {x, scalar(x, power)}); }
inline Value sum(Value x, const Ints& axes) { return reduce(Reduce::Kind::sum, x, axes); }
inline Value mean(Value x, const Ints& axes) { return reduce(Reduce::Kind::mean, x, axes); }
/// FP32 for the 16-bit floats, whose range a square or a sum soon leaves.
inline Value widened(Value x) { return cast(x, computed_as(x.dtype())); }

Value leaky(Value x, Value slope);
Value elu(Value x, double alpha);
Value exp_minus_1(Value x);
Value log_of_1_plus(Value x);
Value variance(Value x, const Ints& axes);
/// x / (bias + alpha * mean(x²))^beta, with the mean over `size` neighbours along axis 1.
Value local_response(Value x, int64_t size, double alpha, double bias, double beta);

/// Counts a negative axis from the end. Fails if there is no such axis.
int64_t resolve_axis(int64_t axis, int64_t rank);
/// Also fails if an axis comes twice.
Ints resolve_axes(Ints axes, int64_t rank);
/// first, first + 1, ..., end - 1
Ints axes_between(int64_t first, int64_t end);
/// The sizes of the axes from `first` up to, but not including, `end`.
Shape sizes_between(Value x, int64_t first, int64_t end);
Shape operator+(Shape a, const Shape& b);
void expect_rank(Value x, int least, int greatest, std::string_view what);
/// a / b. The graph checks that nothing is left over.
Dim divide_evenly(Graph& graph, const Dim& a, const Dim& b, std::string_view need);

/// The sizes as an i64 vector.
Value sizes_tensor(Graph& graph, const Shape& sizes);
/// The size as a tensor of no axes with the type of `like`.
Value size_scalar(Value like, const Dim& size);
/// Zeros that take no memory.
Value zeros(Graph& graph, DType dtype, const Shape& shape);
/// 0, 1, ..., length - 1 in i64, along one of `rank` axes.
Value positions(Graph& graph, const Dim& length, int64_t axis = 0, int rank = 1);

/// The axes are those of the result.
Value insert_axes(Value x, Ints axes);
Value remove_axes(Value x, Ints axes);
/// Lays a vector along one of `rank` axes.
Value along_axis(Value x, int64_t axis, int rank);
/// Replaces one axis by several.
Value split_axis(Value x, int64_t axis, const Shape& sizes);
/// Replaces the axes from `first` up to `end` by one.
Value merge_axes(Value x, int64_t first, int64_t end);
/// A size of -1 takes what the others leave.
Value reshape_filling(Value x, Shape shape);
Value swap_axes(Value x, int64_t a, int64_t b);
/// The other axes keep their order.
Value move_axis(Value x, int64_t from, int64_t to);
Value reverse(Value x, int64_t axis);
Value tile(Value x, const Shape& repeats);
/// Consecutive slices, which must add up to the axis.
std::vector<Value> cut_along(Value x, int64_t axis, const Shape& lengths);
/// A bound of a slice: counted from the end if it is negative, then clamped.
Dim slice_bound(const Graph& graph, const Dim& bound, const Dim& size, const Dim& least, const Dim& greatest);
/// An index, counted from the end if it is negative. The graph checks that it lies before `size + beyond`.
Dim checked_position(Graph& graph, const Dim& index, const Dim& size, std::string_view need, int64_t beyond = 0);
/// Fails unless `operand` broadcasts to the shape of `x` without growing it.
Value fitted_to(Value operand, Value x);
/// A vector with a value for each channel of `x`, which are its axis 1.
inline Value along_channels(Value vector, Value x) { return fitted_to(along_axis(vector, 1, x.rank()), x); }

Value gather(Value x, Value indices, int64_t axis);
/// y[i...] = x[indices[0][i...], indices[1][i...], ...], with any further axes of `x` kept whole. The indices
/// broadcast, and none is negative.
Value gather_at(Value x, const std::vector<Value>& indices);
/// For each axis that `indices` has, what `gather_along` gives to `gather_at`.
std::vector<Value> indices_along(Value x, Value indices, int64_t axis);
/// y[i, j, k] = x[i, indices[i, j, k], k] for axis 1, and likewise for the others.
Value gather_along(Value x, Value indices, int64_t axis);
/// In i64, with the negative ones counted from `size`.
Value wrap_negative(Value indices, const Dim& size);

/// Keys's filter for cubic interpolation, at a distance that is not negative.
Value cubic_weight(Value distance, double a);

enum class Border : uint8_t { constant, edge, reflect, wrap };
/// A negative amount crops. Only a constant border reads `filler`, which has no axes.
Value pad(Value x, int64_t axis, const Dim& before, const Dim& after, Border border, Value filler);

/// Halves the padding of one spatial axis. `more_after` says where an odd one goes.
void share_padding(Window& window, int axis, const Dim& total, bool more_after);
/// Pads so that the window has `ceil(length / stride)` places along each spatial axis of `x`.
void pad_to_same(Window& window, Value x, bool more_after);

}  // namespace kiln
