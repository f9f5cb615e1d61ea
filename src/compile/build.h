// The pipeline from a graph to a plan.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compile/device_request.h"
#include "graph/given_graph.h"
#include "optimize/rewrite.h"
#include "plan/plan.h"

namespace kiln {

struct Samples;

struct BuildSettings {
  PlanOptions options;
  DeviceRequest device;
  std::vector<std::string> architectures;  ///< CUDA architectures to hold kernels for as well, chosen without timing.
  /// Unset for the one in the user's cache folder; empty for none.
  std::optional<std::string> timing_cache;
  /// A wrong candidate fails the build instead of being dropped with a warning.
  bool strict = false;
  std::shared_ptr<const Samples> samples{};  ///< To calibrate with; see `samples.h`.
  std::string ranges{}, save_ranges{};       ///< Files; see `range_file.h`.
  Rules further_rules{};                     ///< See `simplify`.
};

/// Simplifies, lowers and tunes. If the graph has a question, the plan still needs its model; see `keep_model`.
PlanData build_plan(GivenGraph imported, const BuildSettings& settings, const Log& log);

}  // namespace kiln
