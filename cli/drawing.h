#pragma once

#include <string>
#include <vector>

#include "detections.h"

namespace kiln::cli {

/// Writes a copy of the picture with its boxes: a JPEG or a BMP if the path ends so, and else a PNG.
void write_drawing(const std::string& path, const Picture& picture, const std::vector<Detection>& detections);

}  // namespace kiln::cli
