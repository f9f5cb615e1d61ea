#pragma once

#include "import/onnx/call.h"

namespace kiln::onnx {

/// A convolution without bias, as the node's attributes describe it.
Value convolve(Call& c, Value x, Value weights);

}  // namespace kiln::onnx
