#pragma once

#include <memory>

#include "backend/backend.h"

namespace kiln::cuda {

inline constexpr const char* preprocessing_source = "#include \"preprocess.cuh\"\n";

/// `code` is that source, compiled.
std::unique_ptr<Preprocessor> make_preprocessor(void* context, const Code& code);

}  // namespace kiln::cuda
