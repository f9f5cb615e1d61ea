#pragma once

#include <cstdint>
#include <memory>

#include "optimize/rewrite.h"

namespace kiln {

/// The rewrites that hold on every device. The result has the same inputs and outputs, and no dead nodes.
/// It is right after any number of steps, so a faulty rewrite can be found by halving `most_steps`, which each
/// body counts for itself. `last`, if given, becomes the last step taken. `further` rules are tried beside those for
/// scales and shifts.
std::unique_ptr<Graph> simplify(GivenGraph graph, const Log& log = {}, size_t most_steps = SIZE_MAX,
                                RewriteStep* last = nullptr, const Rules& further = {});

}  // namespace kiln
