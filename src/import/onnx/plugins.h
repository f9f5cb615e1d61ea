#pragma once

#include <memory>

#include "import/onnx/call.h"

namespace kiln::onnx {

/// Has a plugin run a node. Empty if its shape rule declines.
Items plugin_results(Surroundings& around, const std::shared_ptr<const PluginDefinition>& definition,
                     const Items& inputs, const Attributes& attributes, size_t output_count);

}  // namespace kiln::onnx
