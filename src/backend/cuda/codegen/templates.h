#pragma once

#include <vector>

#include "backend/cuda/nvrtc.h"

namespace kiln::cuda {

/// The files of kernels/, which the build embeds.
const std::vector<SourceFile>& kernel_templates();
/// Of those files and of the generators, so it changes whenever a kernel or its launch may have.
const char* kernel_sources_digest();

}  // namespace kiln::cuda
