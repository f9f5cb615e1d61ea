// The sizes that a plan's open dimensions may take, and those that it is tuned for.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "plan/plan.h"

namespace kiln::runtime {

/// The range of each open dimension. Where the options give none, `usual` is a guess that passes the graph's checks.
std::map<std::string, DimRange> dim_ranges(const Graph& graph, const PlanOptions& options);

/// The sizes nearest to `wanted`, within their ranges, that pass the graph's checks.
std::optional<Bindings> nearest_valid_sizes(const Graph& graph, const std::map<std::string, DimRange>& ranges,
                                            const Bindings& wanted);

Bindings usual_dims(const std::map<std::string, DimRange>& ranges);

}  // namespace kiln::runtime
