#pragma once

#include <vector>

#include "import/onnx/proto.h"

namespace kiln::onnx {

/// Its name, or else that of its first output.
std::string_view name_of(const NodeProto& node);

/// The nodes that `outputs` need, each after those that it reads, and otherwise in the model's order. Fails on a cycle.
std::vector<const NodeProto*> needed_in_order(const GraphProto& graph, const Names& outputs);

}  // namespace kiln::onnx
