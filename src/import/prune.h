#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"

namespace kiln {

/// Leaves out the nodes that only served to work out sizes. The result has `inputs`, in that order, and no others.
std::unique_ptr<Graph> without_dead_nodes(const Graph& graph, const std::vector<Value>& inputs);

/// The Inputs whose elements an output needs.
std::vector<Value> inputs_in_use(const Graph& graph);

}  // namespace kiln
