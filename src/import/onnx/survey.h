#pragma once

#include <vector>

#include "import/onnx/proto.h"
#include "import/remark.h"

namespace kiln::onnx {

/// The nodes whose operators Kiln lacks, in bodies and functions too.
std::vector<Remark> unknown_operators(const Model& model);

}  // namespace kiln::onnx
