// Image files. The decoders are in the command only, so that the library stays small.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "image/preprocess.h"

namespace kiln::cli {

struct Picture {
  int64_t width = 0, height = 0;
  image::PixelFormat format = image::PixelFormat::rgb8;
  std::vector<uint8_t> samples;

  image::Pixels pixels() const {
    return {samples.data(), width, height, static_cast<int64_t>(samples.size()) / height, format};
  }
};

inline std::vector<image::Pixels> pixels_of(const std::vector<Picture>& pictures) {
  std::vector<image::Pixels> pixels;
  for (const Picture& picture : pictures) pixels.push_back(picture.pixels());
  return pixels;
}

/// Nothing if the bytes do not start as a JPEG, PNG or BMP does.
std::optional<Picture> decode_picture(std::string_view bytes);

}  // namespace kiln::cli
