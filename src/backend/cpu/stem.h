#pragma once

#include "backend/cpu/gemm.h"

namespace kiln::cpu {

/// A convolution of an image with few channels, such as starts a network. Returns false, having added nothing, if its
/// lines are shorter than a register tile.
bool try_stem(const Problem& problem, const Panels& panels, const float* packed, Passes& passes);

}  // namespace kiln::cpu
