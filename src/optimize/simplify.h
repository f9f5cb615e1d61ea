#pragma once

#include <memory>

#include "core/log.h"
#include "graph/graph.h"

namespace kiln {

/// The rewrites that hold on every device. The result has the same inputs and outputs, and no dead nodes.
std::unique_ptr<Graph> simplify(const Graph& graph, const Log& log = {});

}  // namespace kiln
