// The inputs and outputs of a model, as it declares them and the options choose them.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "import/onnx/translate.h"

namespace kiln::onnx {

/// With a witness, one that is refused is null.
std::vector<std::pair<std::string_view, Value>> add_model_inputs(const GraphProto& body, const ImportOptions& options,
                                                                 Graph& graph, Witness* witness);
Names chosen_outputs(const GraphProto& body, const ImportOptions& options);

}  // namespace kiln::onnx
