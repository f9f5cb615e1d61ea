// What the bounds of symbols and the checks of a graph prove about sizes.
#pragma once

#include <span>

#include "graph/graph.h"

namespace kiln {

/// Those that proofs look at, so that their cost does not grow with the graph.
std::span<const Check> recent_checks(const Graph& graph);

/// Whether a <= b follows from the symbols' bounds, or from a check that the graph makes anyway.
bool known_at_most(const Graph& graph, const Dim& a, const Dim& b);
Dim known_min(const Graph& graph, const Dim& a, const Dim& b);
Dim known_max(const Graph& graph, const Dim& a, const Dim& b);
/// 1 where a <= b, and 0 elsewhere.
Dim whether_at_most(const Graph& graph, const Dim& a, const Dim& b);

}  // namespace kiln
