// Memory under a limit: estimates from a schedule alone, and the choice of a slice from the kernels that were loaded.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "runtime/engine_state.h"

namespace kiln::runtime {

/// Of the weights, unpacked, and of the activations at these sizes, as if no kernel needed scratch or ran a chain.
/// With control flow, only of the weights.
size_t estimated_bytes(const StagedSchedule& schedule, const Bindings& sizes);

/// The greatest number up to `most` that `fits`, given that all below one that fits do; 0 if none does.
int64_t greatest_fitting(int64_t most, const std::function<bool(int64_t)>& fits);
/// The size of the fewest slices of at most `most` that make up the batch as evenly as can be.
int64_t even_slice(int64_t batch, int64_t most);

/// How many samples are to run at a time; 0 if the plan has no slices. Only for a plain schedule.
/// Fails, with what is needed and the largest batch that fits, if the plan's memory limit cannot be met.
int64_t slice_within_limit(const LoadedPlan& plan, const Bindings& sizes);

/// Adds the largest batch that the device has room for to a failure to allocate the arena of a plain schedule.
Failure with_batch_advice(const Failure& failure, const LoadedPlan& plan, const Bindings& sizes);

}  // namespace kiln::runtime
