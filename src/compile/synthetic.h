// Made-up data for trying kernels. Its magnitudes are known, and so is the error that arithmetic on it can gather.
#pragma once

#include "backend/schedule.h"
#include "compile/error_bound.h"

namespace kiln {

/// The data repeats after this many elements. It is prime, so no stride hides an error.
inline constexpr int64_t synthetic_period = 16381;

/// `count` elements for one input of the group. None is near 0, so every term of a sum counts.
Tensor synthetic_data(const Group& group, size_t input, const Bindings& sizes, int64_t count);

/// For that data. `growth` is as in Candidate.
ErrorModel error_model(const Group& group, const Bindings& sizes, double growth);

/// What the later links of a chain inherit from this one, if its values are at most 1: a kernel may round them to a
/// neighbour, or not at all.
ErrorModel inherited_error(const Group& link);

}  // namespace kiln
