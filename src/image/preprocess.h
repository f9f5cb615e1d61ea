// What is declared about the way from pixels to an input.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "core/tensor.h"
#include "image/pixels.h"

namespace kiln::image {

/// As a plan's metadata keeps them: the keys are "image." and the name of a command-line option.
using Settings = std::map<std::string, std::string>;

enum class Fit : uint8_t { stretch, crop, letterbox };
/// Also says whose rules hold for cropping, letterboxing and grey.
enum class Filter : uint8_t { pillow_bilinear, pillow_bicubic, opencv_bilinear };
enum class Channels : uint8_t { rgb, bgr, grey };

/// value = (pixel * scale - mean) / deviation. Lists are in the network's order of channels.
struct Preprocessing {
  Fit fit = Fit::stretch;
  Filter filter = Filter::pillow_bilinear;
  Channels channels = Channels::rgb;
  std::array<double, 3> fill{114, 114, 114};
  std::optional<double> scale;  ///< By default 1/255 for a floating input, and 1 for an integer one.
  std::array<double, 3> mean{0, 0, 0};
  std::array<double, 3> deviation{1, 1, 1};
  int64_t width = 0, height = 0;  ///< Where the input leaves them open; with 0 they follow the first image.
  bool channels_last = false;     ///< Only settles a shape that could be read both ways.

  /// Fails for a value that makes no sense. Ignores other keys.
  static Preprocessing from(const Settings& settings, bool channels_last = false);
  bool operator==(const Preprocessing&) const = default;
};

struct ImageAxes {
  int channel, height, width;
};

bool holds_images(const Type& input);
/// Fails unless the input holds images.
ImageAxes image_axes(const Type& input, const Preprocessing& how);

/// The shape in which an input of this type takes the images.
/// Fails for all that would stop them from being preprocessed.
Ints shape_for(std::span<const Pixels> images, const Type& input, const Preprocessing& how, Ints recycled = {});

/// [3, 256]: the element that each grey level becomes.
Tensor levels_of(const Preprocessing& how, DType dtype);

}  // namespace kiln::image
