#pragma once

#include <string>

/// y = Unsqueeze(x, axes), of f32 x [n, 3] and i64 axes [1], as an ONNX file.
std::string unsqueezing_model();
