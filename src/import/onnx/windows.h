#pragma once

#include <utility>

#include "import/onnx/call.h"

namespace kiln::onnx {

/// The convolution that the node's attributes describe, and its weights with a fixed shape.
std::pair<Conv, Value> convolution_of(Call& c, Value x, Value weights);
/// Without bias.
Value convolve(Call& c, Value x, Value weights);

}  // namespace kiln::onnx
