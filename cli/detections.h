// A detector's outputs, as boxes in the images that it was given.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "numpy.h"
#include "picture.h"
#include "runtime/engine.h"

namespace kiln::cli {

struct Detection {
  int64_t index = 0;  ///< Of the class.
  std::string label;  ///< Empty if none was given.
  double score = 0;
  double left = 0, top = 0, right = 0, bottom = 0;  ///< In the image's pixels, and cut to its edges.
};

class DetectionReader {
 public:
  explicit DetectionReader(std::vector<std::string> labels) : labels_(std::move(labels)) {}

  /// The best first. `outputs` are those of one sample. Where the engine has not selected boxes, the defaults do.
  std::vector<Detection> read(const NamedTensors& outputs, const Picture& picture, const runtime::ImageRegion& region);

 private:
  NamedTensors selected(const Tensor& detections);

  std::vector<std::string> labels_;
  std::unique_ptr<runtime::Context> selector_;
};

}  // namespace kiln::cli
