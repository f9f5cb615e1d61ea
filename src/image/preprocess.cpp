#include "image/preprocess.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/error.h"
#include "core/words.h"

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
  if (!parses_as(text, value) || !std::isfinite(value)) return std::nullopt;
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

template <class Choice>
Choice one_of(std::string_view option, std::string_view text, std::initializer_list<std::string_view> words) {
  const auto* word = std::ranges::find(words, text);
  if (word == words.end()) fail("--{} is one of {}, not \"{}\"", option, join(words, ", "), text);
  return static_cast<Choice>(word - words.begin());
}

std::optional<ImageAxes> find_image_axes(const Type& input, bool channels_last) {
  const int rank = input.rank();
  if (rank != 3 && rank != 4) return std::nullopt;
  const auto holds_channels = [&](int axis) { return input.shape[axis] == 1 || input.shape[axis] == 3; };
  const bool last = holds_channels(rank - 1);
  if (holds_channels(rank - 3) && !(channels_last && last)) return ImageAxes{rank - 3, rank - 2, rank - 1};
  return last ? std::optional(ImageAxes{rank - 1, rank - 3, rank - 2}) : std::nullopt;
}

}  // namespace

Preprocessing Preprocessing::from(const Settings& settings, bool channels_last) {
  Preprocessing how{.channels_last = channels_last};
  for (const auto& [key, text] : settings) {
    if (key == "image.resize") how.fit = one_of<Fit>("resize", text, {"stretch", "crop", "letterbox"});
    if (key == "image.filter") {
      how.filter = one_of<Filter>("filter", text, {"pillow-bilinear", "pillow-bicubic", "opencv-bilinear"});
    }
    if (key == "image.channels") how.channels = one_of<Channels>("channels", text, {"rgb", "bgr", "grey"});
    if (key == "image.fill") how.fill = per_channel("fill", text);
    if (key == "image.mean") how.mean = per_channel("mean", text);
    if (key == "image.std") how.deviation = per_channel("std", text);
    if (key == "image.scale") {
      how.scale = real_in(text);
      if (!how.scale) fail("--scale takes a number such as 1 or 1/255, not \"{}\"", text);
    }
  }
  if (std::ranges::count(how.deviation, 0.0) > 0) fail("--std must not be 0, since pixels are divided by it");
  for (const double level : how.fill) {
    if (level < 0 || level > 255 || level != std::floor(level)) {
      fail("--fill is a pixel's level before scaling, a whole number from 0 to 255, not {}", level);
    }
  }
  return how;
}

bool holds_images(const Type& input) { return find_image_axes(input, false).has_value(); }

ImageAxes image_axes(const Type& input, const Preprocessing& how) {
  if (const std::optional<ImageAxes> axes = find_image_axes(input, how.channels_last)) return *axes;
  fail("{} cannot hold an image: that takes [N, C, H, W] or [N, H, W, C], with 1 or 3 channels", input.text());
}

Ints shape_for(std::span<const Pixels> images, const Type& input, const Preprocessing& how, Ints recycled) {
  if (images.empty()) fail("no image was given");
  for (const Pixels& image : images) check_pixels(image);
  const ImageAxes axes = image_axes(input, how);
  const auto count = static_cast<int64_t>(images.size());
  const Dim batch = input.rank() == 4 ? input.shape[0] : Dim(1);
  if (batch.is_constant() && batch != count) {
    fail("{} takes a batch of {}, not {}; give that many images, or export the model with an open batch", input.text(),
         batch.value(), count);
  }
  Ints shape = std::move(recycled);
  shape.assign(input.rank(), count);
  shape[axes.channel] = input.shape[axes.channel].value();
  const auto is_uniform = [](const std::array<double, 3>& each) { return each[0] == each[1] && each[0] == each[2]; };
  if (shape[axes.channel] == 1 && !(is_uniform(how.mean) && is_uniform(how.deviation) && is_uniform(how.fill))) {
    fail("{} has one channel, but --mean, --std or --fill is for three; give one number", input.text());
  }
  const auto nearest = [&](int axis, int64_t size) {
    const Interval bounds = input.shape[axis].bounds();
    shape[axis] = std::clamp(size, bounds.least, bounds.greatest);
    if (shape[axis] > longest_side) fail("{} is too large for an image: a side may be {}", input.text(), longest_side);
  };
  nearest(axes.height, how.height > 0 ? how.height : images[0].height);
  nearest(axes.width, how.width > 0 ? how.width : images[0].width);
  return shape;
}

Tensor levels_of(const Preprocessing& how, DType dtype) {
  const double scale = how.scale.value_or(is_floating(dtype) ? 1.0 / 255 : 1.0);
  Tensor levels(DType::f32, {3, 256});
  const std::span<float> values = levels.mutable_values<float>();
  for (int i = 0; i < 3 * 256; ++i) {
    values[i] = static_cast<float>((i % 256 * scale - how.mean.at(i / 256)) / how.deviation.at(i / 256));
  }
  return levels.converted(dtype);
}

}  // namespace kiln::image
