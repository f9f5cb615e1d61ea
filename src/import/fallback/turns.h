// Kiln and its guests, the nodes that run elsewhere, take turns. Even turns are Kiln's, and odd ones the guests'.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "graph/graph.h"

namespace kiln {

/// For each node, those that it reads, and those that bind its symbols.
std::vector<std::vector<int>> needs_of(const Graph& graph);

/// The first turn in which each node can run; a Result has that of its node. No order has fewer turns of guests, since
/// some path through the graph meets every one of these. Nothing needs a later turn than its own, so there is no cycle.
std::vector<int> earliest_turns(const Graph& graph, const std::vector<std::vector<int>>& needs,
                                const std::function<bool(const Node&)>& is_guest);

inline bool is_guests_turn(int turn) { return turn % 2 == 1; }
/// The nodes of each turn, in order.
std::map<int, std::vector<Value>> nodes_by_turn(const Graph& graph, const std::vector<int>& turns);

}  // namespace kiln
