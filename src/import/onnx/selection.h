// Formulas that the importers of scatters and selections share.
#pragma once

#include "import/onnx/call.h"

namespace kiln::onnx {

/// Zeros that take no memory.
Value zeros(Graph& graph, DType dtype, const Shape& shape);
/// A vector of `length` zeros, but for y[indices[k]] = values[k].
Value placed_at(Value indices, Value values, const Dim& length);

}  // namespace kiln::onnx
