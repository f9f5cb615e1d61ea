// Brings a simplified graph into the form in which the build's precision runs it.
#pragma once

#include <memory>

#include "compile/build.h"
#include "compile/timing_cache.h"

namespace kiln {

/// Calibrates, or reads saved ranges, and marks what stays in FP32. For INT8 it returns a new graph, with bytes where
/// they are faster on `target`, which need not be the device's.
std::shared_ptr<Graph> settle_precision(std::shared_ptr<Graph> graph, const BuildSettings& settings,
                                        const std::shared_ptr<Device>& device, Target& target, TimingCache& cache,
                                        const Log& log);

}  // namespace kiln
