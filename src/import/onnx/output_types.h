#pragma once

#include <string_view>

#include "import/onnx/proto.h"

namespace kiln::onnx {

/// The type of a tensor that the import has not reached: what the model declares, or else what the nodes before it
/// suggest, or else FP32. So it must be checked once the tensor is imported.
DType expected_dtype(const GraphProto& graph, std::string_view tensor);

}  // namespace kiln::onnx
