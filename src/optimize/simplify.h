#pragma once

#include <cstdint>
#include <memory>

#include "core/log.h"
#include "graph/given_graph.h"

namespace kiln {

/// The rewrites that hold on every device. The result has the same inputs and outputs, and no dead nodes.
/// It is right after any number of steps, so a faulty rewrite can be found by halving `most_steps`, which each
/// body counts for itself.
std::unique_ptr<Graph> simplify(GivenGraph graph, const Log& log = {}, size_t most_steps = SIZE_MAX);

}  // namespace kiln
