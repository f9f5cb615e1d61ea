// Chooses what a build in a lower precision keeps in FP32, beyond what lowering can tell without data.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compile/samples.h"
#include "plan/plan.h"

namespace kiln {

/// Those of the graph and of its bodies.
std::vector<Node*> all_nodes(const Graph& graph);

/// A node matches if one of the user's nodes behind it, or its tensor, has a name that a pattern matches; `*` there
/// stands for any text. Returns the patterns that match nothing.
std::vector<std::string> pin_nodes(Graph& graph, const std::vector<std::string>& patterns);

/// Measures every tensor on the samples, and keeps in FP32 those that leave FP16's range. With a tolerance, it then
/// keeps further nodes until the outputs meet that. The device may be a CPU, which then rounds as a GPU would.
void calibrate(const std::shared_ptr<Graph>& graph, const PlanOptions& options, const Samples& samples,
               const std::shared_ptr<Device>& device, const Log& log);

/// "overflow", "pinned" and so on.
std::string_view name_of(Numerics::Keep keep);

}  // namespace kiln
