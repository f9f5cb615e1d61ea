// Writes parts of an ONNX model as a model of their own.
#pragma once

#include <memory>
#include <string>

#include "import/fallback/fallback.h"
#include "import/onnx/call.h"

namespace kiln::onnx {

/// What it writes has the model's opsets and functions, and no external data. The source must outlive it.
std::unique_ptr<Dialect> dialect_for(const ModelSource& source);

/// A field of a graph, for an output whose type is known.
std::string output_declaration(const std::string& name, const Type& type);

/// Its operands are the node's inputs, then its captures. `arguments` are those of the function that it is in.
Fragment::Writer node_writer(const ModelSource& source, const NodeProto& node, const Attributes& arguments);
/// Its one output has the initializer's name.
Fragment::Writer initializer_writer(const ModelSource& source, const Initializer& initializer);

}  // namespace kiln::onnx
