// Trades speed for memory where it costs least.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "compile/lineup.h"
#include "optimize/stages.h"

namespace kiln {

/// What the kernels of a schedule may take, in bytes.
struct Allowance {
  size_t growth = SIZE_MAX;   ///< For all the packed weights together, beyond the size of the plain ones.
  size_t scratch = SIZE_MAX;  ///< For any one kernel.
};

/// For a schedule at its usual sizes. Even without a limit, packing may add only so much to the weights.
/// Fails if the weights alone exceed the limit.
Allowance allowance_for(const StagedSchedule& schedule, const Bindings& input_sizes, size_t memory_limit);

/// Moves roles to leaner kernels until the lineup is within the allowance, or as near to it as they can come.
void economise(Lineup& lineup, const Allowance& allowance);

/// Names the layer whose chosen kernel takes the most scratch, if that is more than the limit.
void warn_of_scratch_beyond(size_t limit, std::span<const Lineup> lineups, const Log& log);

}  // namespace kiln
