// How far apart two tensors are.
#pragma once

#include "core/tensor.h"

namespace kiln {

/// Of the finite elements; 0 if there are none.
double largest_magnitude(const Tensor& tensor);
bool is_finite(const Tensor& tensor);

/// The largest difference, over the largest magnitude in `want` if that is not 0. It is infinite if the shapes differ,
/// or an element that is not finite meets one that is not the same. Integers that differ at all are at least 1 apart.
double distance(const Tensor& got, const Tensor& want);

}  // namespace kiln
