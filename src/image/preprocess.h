// Pixels to a network's input, on the host.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "core/tensor.h"

namespace kiln::image {

enum class PixelFormat : uint8_t { rgb8, bgr8, rgba8, bgra8, grey8 };

/// Somebody else's pixels. `pixels` is the top row, and each next row lies `pitch` bytes on, which may be backwards.
struct Pixels {
  const uint8_t* pixels = nullptr;
  int64_t width = 0, height = 0, pitch = 0;
  PixelFormat format = PixelFormat::rgb8;
};

/// As a plan's metadata keeps them: the keys are "image." and the name of a command-line option.
using Settings = std::map<std::string, std::string>;

/// value = (pixel * scale - mean) / deviation, with `mean` and `deviation` in the network's order of channels.
struct Preprocessing {
  bool crop = false;  ///< Keeps the proportions, and cuts equally from both ends of the side that is too long.
  bool bgr = false;
  std::optional<double> scale;  ///< By default 1/255 for a floating input, and 1 for an integer one.
  std::array<double, 3> mean{0, 0, 0};
  std::array<double, 3> deviation{1, 1, 1};

  /// Fails for a value that makes no sense. Ignores other keys.
  static Preprocessing from(const Settings& settings);
};

/// The shape in which an input of this type takes the images: an open height or width follows the first of them.
/// `channels_last` only settles a shape that could be read both ways.
Ints shape_for(std::span<const Pixels> images, const Type& input, bool channels_last);

/// One sample for each image. Resizing is bilinear and antialiased, in Pillow's steps.
Tensor preprocess(std::span<const Pixels> images, const Preprocessing& how, const Type& input, bool channels_last);

}  // namespace kiln::image
