// What several families of rules ask of a value.
#pragma once

#include <array>
#include <optional>

#include "graph/builder.h"

namespace kiln::rules {

/// A Map that applies one function to its inputs.
struct Call {
  Fn fn = Fn::input;  ///< `input` for any other value.
  std::array<Value, 3> args;
};
Call call_of(Value x);

/// The elements, if `x` is a Constant or a Reindex of one with fixed sizes.
std::optional<Strided> known(Value x);
/// The same as a dense tensor. Only for a value that is known.
Tensor tensor_of(Value x, DType dtype);
/// As `copy_elements`, but quick for a large transposition too.
void copy_in_strips(Strided from, Strided to);

/// The constant step that every element equals.
std::optional<Expr::Step> splat(Value x);
std::optional<double> number(Value x);
/// The opposite of `splat`, with every size 1. It does not round to FP16.
Value single(Graph& graph, const Expr::Step& step, int rank);

/// `x` with size 1 along the axes that a Reindex only repeats it on.
Value without_broadcast(Value x);
bool is_view(Value x);
/// Whether `x` has size 1 on all other axes.
bool varies_only_along(Value x, int64_t axis);

/// A Conv, ConvTranspose or MatMul.
bool is_product(Value x);
/// The axis of the channels that a product of floats makes; -1 for any other value.
int64_t channel_axis(Value x);
/// With its last two axes swapped.
Value transposed_matrices(Value x);
/// The operator of `like` on other inputs.
Value again(Value like, std::vector<Value> inputs);

}  // namespace kiln::rules
