// What the tuner and the engine must agree on: a plan's schedule for a kind of device.
#pragma once

#include <string>

#include "optimize/stages.h"
#include "plan/plan.h"

namespace kiln::runtime {

/// A CPU computes floats in FP32, whatever the precision. Under a memory limit, the batch runs in slices if it can.
StagedSchedule schedule_for(const Graph& graph, const PlanOptions& options, const std::string& kind);

/// Identifies the groups, and so whether a tuning was made for them.
std::string schedule_digest(const Schedule& schedule);
/// The digest of a schedule with one more group. That of no groups is empty.
std::string extended_digest(const std::string& former, const std::string& signature);

/// Whether the kernel is a library's, which may be missing or decline any size.
bool is_vendor(const std::string& kernel);

/// Those of `sizes` that the group's kernels depend on.
Bindings sizes_of(const Group& group, const Bindings& sizes);

}  // namespace kiln::runtime
