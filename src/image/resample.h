#pragma once

#include <cstdint>
#include <vector>

namespace kiln::image {

/// Dense rows of interleaved channels.
struct Raster {
  int64_t width = 0, height = 0, channels = 0;
  std::vector<uint8_t> samples;
};

/// Bilinear, with a filter as wide as the reduction. With `crop`, only the largest central part that has the new
/// proportions is used.
Raster resample(Raster from, int64_t width, int64_t height, bool crop);

}  // namespace kiln::image
