#pragma once

#include <vector>

#include "reference/reference.h"

namespace kiln::reference {

/// Runs a graph node by node, branches and loops included. `sizes` holds every symbol of its inputs and of the graphs
/// around it. Floats come out unrounded.
std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& arguments, Bindings sizes,
                              const Interceptor& interceptor = {});

}  // namespace kiln::reference
