// What a stored graph keeps to, beyond its schema and its shape rules.
#pragma once

#include <string_view>

#include "graph/graph.h"

namespace kiln {

/// Of bodies within bodies. It bounds every recursion over a graph that was read.
inline constexpr int deepest_nesting = 64;

/// A graph's question is stored as a last node of this name. A reader that knows no questions then refuses the plan,
/// where it would skip a field and take the answer for the model's output.
inline constexpr std::string_view question_node = "Question";

/// Fails unless each symbol is bound once and before it is used, and only Results use an If, a Loop or a Plugin.
void check_scopes(const Graph& graph);

}  // namespace kiln
