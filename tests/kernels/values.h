#pragma once

#include "kernels/case.h"

namespace kiln::testing {

/// The same for the same arguments. With `exact_in_f16`, neither FP16 nor TF32 changes them.
Tensor make_values(const Values& values, DType dtype, const Ints& shape, uint64_t seed, bool exact_in_f16);

}  // namespace kiln::testing
