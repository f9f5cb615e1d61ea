#pragma once

#include "import/import.h"

namespace kiln::onnx {

/// Adds an ONNX model's inputs, its outputs and the nodes that they need to an empty graph.
void translate(const ModelSource& source, const ImportOptions& options, const Log& log, Graph& graph);

}  // namespace kiln::onnx
