// A contest times a kernel after itself, with its code and weights in the cache. In a run it follows another kernel,
// with which it may or may not fit on the chip. So close calls are settled by timing whole runs.
#pragma once

#include "compile/lineup.h"
#include "optimize/stages.h"

namespace kiln {

/// Changes the choices of the lineup, one at a time, wherever that makes a whole run faster. The schedule is plain.
void rehearse(Lineup& lineup, const StagedSchedule& schedule, const Bindings& sizes, int effort, Device& device,
              TimingCache& cache, const Log& log);

}  // namespace kiln
