#pragma once

#include "compile/timing_cache.h"
#include "optimize/stages.h"
#include "plan/plan.h"

namespace kiln {

/// Chooses and compiles kernels for a simplified graph. Without a device they are chosen without timing, and are all
/// Kiln's own. A wrong candidate is a failure if `strict`, or if the environment has KILN_STRICT=1.
Tuning tune(const Graph& graph, const PlanOptions& options, Target& target, Device* device, TimingCache& cache,
            bool strict, const Log& log);

struct LayerTimes {
  StagedSchedule schedule;
  /// For each group at the usual sizes. Those of a chain share its time in the ratio of their own.
  std::vector<double> seconds;
};

/// As far as `tune` would measure them, which then finds them in the cache. Without a device they are estimates.
LayerTimes time_layers(const Graph& graph, const PlanOptions& options, Target& target, Device* device,
                       TimingCache& cache, bool strict, const Log& log);

}  // namespace kiln
