// Passing inputs and outputs in other types than the model's.
#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"

namespace kiln {

/// Of the inputs, and then of the outputs.
std::vector<DType> port_types(const Graph& graph);

/// Adds casts at the ends, which fuse with their neighbours. Fails if the graph has a question.
std::unique_ptr<Graph> with_port_types(std::unique_ptr<Graph> graph, const std::vector<DType>& types);

}  // namespace kiln
