#include "image/preprocess.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <vector>

#include "core/error.h"
#include "image/resample.h"

namespace kiln::image {
namespace {

std::optional<double> real_in(std::string_view text) {
  if (const size_t slash = text.find('/'); slash != std::string_view::npos) {
    const std::optional<double> above = real_in(text.substr(0, slash));
    const std::optional<double> below = real_in(text.substr(slash + 1));
    if (!above || !below || *below == 0) return std::nullopt;
    return *above / *below;
  }
  while (text.starts_with(' ')) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::array<double, 3> per_channel(std::string_view option, std::string_view text) {
  std::vector<double> values;
  bool numbers = true;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    const std::optional<double> value = real_in(text.substr(start, end - start));
    numbers = numbers && value.has_value();
    values.push_back(value.value_or(0));
    start = end + 1;
  }
  if (!numbers || (values.size() != 1 && values.size() != 3)) {
    fail("--{} takes one number, or three as in 0.5,0.4,0.3, not \"{}\"", option, text);
  }
  values.resize(3, values[0]);
  return {values[0], values[1], values[2]};
}

bool is_second(std::string_view option, std::string_view text, std::string_view first, std::string_view second) {
  if (text != first && text != second) fail("--{} is {} or {}, not \"{}\"", option, first, second, text);
  return text == second;
}

struct ImageAxes {
  int channel, height, width;
};

ImageAxes image_axes(const Type& input, bool channels_last) {
  const int rank = input.rank();
  if (rank == 3 || rank == 4) {
    const auto holds_channels = [&](int axis) { return input.shape[axis] == 1 || input.shape[axis] == 3; };
    const bool last = holds_channels(rank - 1);
    if (holds_channels(rank - 3) && !(channels_last && last)) return {rank - 3, rank - 2, rank - 1};
    if (last) return {rank - 1, rank - 3, rank - 2};
  }
  fail("{} cannot hold an image: that takes [N, C, H, W] or [N, H, W, C], with 1 or 3 channels", input.text());
}

/// Where red, green and blue lie in a pixel of `bytes`.
struct PixelLayout {
  int64_t bytes;
  int red, green, blue;
};

PixelLayout layout_of(PixelFormat format) {
  constexpr std::array<PixelLayout, 5> layouts{{{3, 0, 1, 2}, {3, 2, 1, 0}, {4, 0, 1, 2}, {4, 2, 1, 0}, {1, 0, 0, 0}}};
  return layouts.at(static_cast<size_t>(format));
}

void check_pixels(const Pixels& image) {
  if (image.pixels == nullptr || image.width < 1 || image.height < 1) {
    fail("an image of {}x{} has no pixels", image.width, image.height);
  }
  const int64_t row = image.width * layout_of(image.format).bytes;
  if (image.pitch > -row && image.pitch < row) {
    fail("a row of {} pixels takes {} bytes, but the pitch is {}; give the bytes from one row to the next", image.width,
         row, image.pitch);
  }
}

Raster in_network_order(const Pixels& image, int64_t channels, bool bgr) {
  Raster raster{image.width, image.height, channels, std::vector<uint8_t>(image.width * image.height * channels)};
  const PixelLayout layout = layout_of(image.format);
  uint8_t* to = raster.samples.data();
  for (int64_t y = 0; y < image.height; ++y) {
    const uint8_t* pixel = image.pixels + y * image.pitch;
    for (int64_t x = 0; x < image.width; ++x, pixel += layout.bytes) {
      const uint8_t red = pixel[layout.red], green = pixel[layout.green], blue = pixel[layout.blue];
      if (channels == 1) {
        *to++ = static_cast<uint8_t>((299 * red + 587 * green + 114 * blue + 500) / 1000);  // ITU-R BT.601
      } else {
        *to++ = bgr ? blue : red;
        *to++ = green;
        *to++ = bgr ? red : blue;
      }
    }
  }
  return raster;
}

}  // namespace

Preprocessing Preprocessing::from(const Settings& settings) {
  Preprocessing how;
  for (const auto& [key, text] : settings) {
    if (key == "image.resize") how.crop = is_second("resize", text, "stretch", "crop");
    if (key == "image.channels") how.bgr = is_second("channels", text, "rgb", "bgr");
    if (key == "image.mean") how.mean = per_channel("mean", text);
    if (key == "image.std") how.deviation = per_channel("std", text);
    if (key == "image.scale") {
      how.scale = real_in(text);
      if (!how.scale) fail("--scale takes a number such as 1 or 1/255, not \"{}\"", text);
    }
  }
  if (std::ranges::count(how.deviation, 0.0) > 0) fail("--std must not be 0, since pixels are divided by it");
  return how;
}

Ints shape_for(std::span<const Pixels> images, const Type& input, bool channels_last) {
  if (images.empty()) fail("no image was given");
  for (const Pixels& image : images) check_pixels(image);
  const ImageAxes axes = image_axes(input, channels_last);
  const auto count = static_cast<int64_t>(images.size());
  const Dim batch = input.rank() == 4 ? input.shape[0] : Dim(1);
  if (batch.is_constant() && batch != count) {
    fail("{} takes a batch of {}, not {}; give that many images, or export the model with an open batch", input.text(),
         batch.value(), count);
  }
  Ints shape(input.rank(), count);
  shape[axes.channel] = input.shape[axes.channel].value();
  const auto nearest = [&](int axis, int64_t size) {
    const Interval bounds = input.shape[axis].bounds();
    shape[axis] = std::clamp(size, bounds.least, bounds.greatest);
  };
  nearest(axes.height, images[0].height);
  nearest(axes.width, images[0].width);
  return shape;
}

Tensor preprocess(std::span<const Pixels> images, const Preprocessing& how, const Type& input, bool channels_last) {
  Tensor result(input.dtype, shape_for(images, input, channels_last));
  if (result.count() == 0) return result;
  const ImageAxes axes = image_axes(input, channels_last);
  const Strided whole = result.strided();
  const int64_t channels = whole.shape[axes.channel], height = whole.shape[axes.height],
                width = whole.shape[axes.width];
  const auto is_uniform = [](const std::array<double, 3>& each) { return each[0] == each[1] && each[0] == each[2]; };
  if (channels == 1 && !(is_uniform(how.mean) && is_uniform(how.deviation))) {
    fail("{} has one channel, but --mean or --std is for three; give one number", input.text());
  }
  const double scale = how.scale.value_or(is_floating(input.dtype) ? 1.0 / 255 : 1.0);

  Tensor plane(DType::f32, {height, width});
  const std::span<float> values = plane.mutable_values<float>();
  for (size_t sample = 0; sample < images.size(); ++sample) {
    const Raster raster = resample(in_network_order(images[sample], channels, how.bgr), width, height, how.crop);
    for (int64_t channel = 0; channel < channels; ++channel) {
      std::array<float, 256> level{};
      for (int pixel = 0; pixel < 256; ++pixel) {
        level[pixel] = static_cast<float>((pixel * scale - how.mean[channel]) / how.deviation[channel]);
      }
      for (size_t i = 0; i < values.size(); ++i) values[i] = level[raster.samples[i * channels + channel]];
      const size_t offset = sample * whole.strides[0] + channel * whole.strides[axes.channel];
      copy_elements(plane.strided(), {static_cast<std::byte*>(whole.data) + offset * size_of(input.dtype),
                                      input.dtype,
                                      {height, width},
                                      {whole.strides[axes.height], whole.strides[axes.width]}});
    }
  }
  return result;
}

}  // namespace kiln::image
