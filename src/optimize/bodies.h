#pragma once

#include <functional>
#include <memory>

#include "graph/graph.h"

namespace kiln {

/// Keeps the inputs and the outputs of a graph.
using GraphRewrite = std::function<std::unique_ptr<Graph>(const Graph&)>;

/// The graph with each body of its own nodes rewritten, less the results and the captured values that nothing uses.
/// Null if it has no bodies.
std::unique_ptr<Graph> with_bodies_rewritten(const Graph& graph, const GraphRewrite& rewrite);

}  // namespace kiln
