// Where an image lands in an input, and the weights that take it there, by the rules of Pillow or of OpenCV.
#pragma once

#include <cstdint>
#include <vector>

#include "image/preprocess.h"

namespace kiln::image {

/// Along one axis: `count` positions of the input, from `offset` on, show the image.
struct Extent {
  int64_t size = 0;  ///< Of the image.
  int64_t offset = 0, count = 0;
  double step = 1;      ///< Pixels of the image to a position.
  double start = 0;     ///< Where in the image position 0 begins.
  int64_t skipped = 0;  ///< Positions that are cut off before the first.

  bool copies() const { return step == 1 && start == 0; }
  /// From a place in the input to the same in the image. Pixel i lies between i and i + 1.
  double in_image(double place) const { return start + (place + static_cast<double>(skipped - offset)) * step; }
  bool operator==(const Extent&) const = default;
};

struct Placement {
  Extent across, down;
  bool operator==(const Placement&) const = default;
};

/// For an input of `width` by `height`.
Placement place(const Pixels& image, int64_t width, int64_t height, const Preprocessing& how);

/// Adds the table of a `pixel::Taps`.
void append_taps(const Extent& extent, Filter filter, std::vector<int>& tables);

}  // namespace kiln::image
