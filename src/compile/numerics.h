// Chooses what a build in a lower precision keeps in FP32, beyond what lowering can tell without data.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/log.h"
#include "graph/graph.h"

namespace kiln {

class Calibrator;

/// A view or a Concat.
bool only_moves_its_inputs(const Node& node);

/// Those of the graph and of its bodies.
std::vector<Node*> all_nodes(const Graph& graph);

/// Gives each node that computes in FP32 operands in FP32, and each view the type of what it shows.
void spread_keeping(const std::vector<Node*>& nodes);

/// A node matches if one of the user's nodes behind it, or its tensor, has a name that a pattern matches; `*` there
/// stands for any text. Returns the patterns that match nothing.
std::vector<std::string> pin_nodes(Graph& graph, const std::vector<std::string>& patterns);

/// Keeps in FP32 the tensors whose measured ranges leave FP16's.
void keep_outside_half_range(Graph& graph);

/// Of a tolerance. Tuned kernels round in other places than those of a search.
inline constexpr double share_aimed_at = 0.7;
inline constexpr size_t most_searched_samples = 8;

/// Keeps further nodes in FP32 until the outputs meet the tolerance, and returns their error.
double keep_until_tolerance(const std::shared_ptr<Graph>& graph, double tolerance, Calibrator& calibrator,
                            const Log& log);

void report_kept_nodes(const Graph& graph, const Log& log);

/// "overflow", "pinned" and so on.
std::string_view name_of(Numerics::Keep keep);

}  // namespace kiln
