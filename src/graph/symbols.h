// Which nodes bind symbols and which use them. Such a use is an edge of the graph, like an input.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace kiln {

using Symbols = std::map<std::string, Interval>;

/// Those of a Measure, and the measured axes of a Result.
Symbols symbols_bound_by(const Node& node);
/// In its attributes, its type and its bodies, apart from those that it binds itself.
Symbols symbols_used_by(const Node& node);
Symbols symbols_used_by(const Check& check);
/// Whether all its symbols have sizes.
bool is_decided(const Check& check, const Bindings& sizes);
/// False too on an overflow, or a division by a size of 0.
bool is_met(const Check& check, const Bindings& sizes);

/// For each node, whether it is an Input or an output needs it. What binds a symbol of a live node is live, and so is
/// what binds the other symbols of a check on it.
std::vector<bool> live_nodes(const Graph& graph);
/// The checks, less those on symbols that only dead nodes bind.
std::vector<Check> live_checks(const Graph& graph, const std::vector<bool>& live);

}  // namespace kiln
