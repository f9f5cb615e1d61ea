#pragma once

#include "kernels/case.h"

namespace kiln::testing {

/// The same for the same arguments. Floats are first rounded to `exact_in`.
Tensor make_values(const Values& values, DType dtype, const Ints& shape, uint64_t seed, DType exact_in);

}  // namespace kiln::testing
