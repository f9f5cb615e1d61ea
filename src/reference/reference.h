// Slow, obviously right evaluation: the judge of every kernel and rewrite. It computes floats in double and integers
// exactly, and shares no arithmetic with what it checks.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace kiln::reference {

/// One operator. Inputs are host memory at any address, with any strides and of any storage type. The result has
/// `shape`, and is rounded to `dtype` once; f64 keeps a floating result unrounded.
Tensor evaluate(const Op& op, const std::vector<Strided>& inputs, DType dtype, const Ints& shape,
                const Bindings& sizes = {});

/// As `evaluate`, but only the elements at these row-major positions, as a vector.
Tensor sample(const Op& op, const std::vector<Strided>& inputs, DType dtype, const Ints& shape, const Ints& positions,
              const Bindings& sizes = {});

/// Computes one node from these operands.
using Evaluation = std::function<Tensor(const std::vector<Tensor>& operands)>;
/// Gives the result of each node that is no input, constant or control, and so may watch or change what it computes.
using Interceptor = std::function<Tensor(const Node& node, const std::vector<Tensor>& operands, const Evaluation&)>;

/// The outputs of a whole graph, in its order. Sizes come from the inputs. Inner floats stay in double.
/// Each Seed gives a number that none gave before in this process.
std::vector<Tensor> run(const Graph& graph, const std::map<std::string, Tensor>& inputs,
                        const Interceptor& interceptor = {});

}  // namespace kiln::reference
