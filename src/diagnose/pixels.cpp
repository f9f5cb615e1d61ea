// Tries every likely mistake, and keeps the one under which the tensor is most nearly a linear function of the image.
// Both are averaged over cells first, so that the filter which resized them does not matter.
#include "diagnose/pixels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "backend/devices.h"
#include "runtime/image_input.h"

namespace kiln::diagnose {
namespace {

constexpr int64_t most_cells = 16;  ///< Along a side.
/// Of the tensor's variance.
constexpr double most_unexplained = 0.2;
/// A mistake is believed only if it leaves less than this share of what is unexplained without it.
constexpr double decisive = 0.5;

struct Extent {
  int64_t channels, height, width;
};

/// A way to read the elements as an image.
struct Arrangement {
  std::array<int64_t, 3> strides;  ///< Of channels, rows and columns.
  std::string_view order;
};

using Cells = std::vector<std::vector<double>>;  ///< For each channel.

Cells cells_of(const Tensor& values, const Extent& extent, const std::array<int64_t, 3>& strides, int64_t start = 0) {
  const int64_t down = std::min(extent.height, most_cells);
  const int64_t across = std::min(extent.width, most_cells);
  Cells cells(extent.channels, std::vector<double>(down * across));
  std::vector<double> counts(down * across);
  for (int64_t y = 0; y < extent.height; ++y) {
    for (int64_t x = 0; x < extent.width; ++x) {
      const int64_t cell = y * down / extent.height * across + x * across / extent.width;
      const double count = ++counts[cell];
      for (int64_t c = 0; c < extent.channels; ++c) {
        cells[c][cell] +=
            (values.real_at(start + c * strides[0] + y * strides[1] + x * strides[2]) - cells[c][cell]) / count;
      }
    }
  }
  return cells;
}

struct Line {
  double slope = 0, intercept = 0, unexplained = 1;
};

Line line_through(const std::vector<double>& levels, const std::vector<double>& values) {
  const auto count = static_cast<double>(levels.size());
  double x = 0, y = 0, xx = 0, xy = 0, yy = 0;
  for (size_t i = 0; i < levels.size(); ++i) x += levels[i] / count, y += values[i] / count;
  for (size_t i = 0; i < levels.size(); ++i) {
    xx += (levels[i] - x) * (levels[i] - x), xy += (levels[i] - x) * (values[i] - y),
        yy += (values[i] - y) * (values[i] - y);
  }
  if (!(xx > 0 && yy > 0 && xy > 0)) return {};
  return {xy / xx, y - xy / xx * x, 1 - xy * xy / (xx * yy)};
}

/// The image in each way that it may have been given the input's size, as levels from 0 to 255.
std::vector<Cells> framings_of(const image::Pixels& image, const Extent& extent, image::Preprocessing how) {
  how = {.filter = how.filter, .channels = how.channels, .fill = how.fill, .scale = 1};
  std::vector<Cells> all;
  constexpr double margin_of_classifiers = 256.0 / 224;
  for (const auto& [fit, zoom] :
       {std::pair(image::Fit::stretch, 1.0), std::pair(image::Fit::crop, 1.0), std::pair(image::Fit::letterbox, 1.0),
        std::pair(image::Fit::crop, margin_of_classifiers)}) {
    how.fit = fit;
    const int64_t height = std::llround(static_cast<double>(extent.height) * zoom);
    const int64_t width = std::llround(static_cast<double>(extent.width) * zoom);
    const Tensor levels = preprocessed({&image, 1}, {DType::f32, {1, extent.channels, height, width}}, how);
    all.push_back(cells_of(levels, extent, {height * width, width, 1},
                           (height - extent.height) / 2 * width + (width - extent.width) / 2));
  }
  return all;
}

struct Guess {
  size_t arrangement = 0;
  bool flipped = false, swapped = false;
  std::vector<Line> lines;
  double unexplained = INFINITY;
};

Guess best_framing(Guess guess, Cells seen, const std::vector<Cells>& framings) {
  if (guess.swapped) std::ranges::reverse(seen);
  for (const Cells& levels : framings) {
    std::vector<Line> lines;
    double unexplained = 0;
    for (size_t c = 0; c < seen.size(); ++c) {
      unexplained +=
          lines.emplace_back(line_through(levels[c], seen[c])).unexplained / static_cast<double>(seen.size());
    }
    if (unexplained < guess.unexplained) guess.lines = lines, guess.unexplained = unexplained;
  }
  if (guess.swapped) std::ranges::reverse(guess.lines);
  return guess;
}

std::optional<Suspicion> judge_scaling(const std::vector<Line>& lines, const image::Preprocessing& how, bool declared,
                                       DType dtype) {
  constexpr double slack = 0.1;
  const double scale = how.scale.value_or(is_floating(dtype) ? 1.0 / 255 : 1);
  for (size_t c = 0; c < lines.size(); ++c) {
    const double low = -how.mean.at(c) / how.deviation.at(c);
    const double span = 255 * scale / how.deviation.at(c);
    const Line& line = lines[c];
    const bool fits = declared ? std::abs(line.intercept - low) <= slack * span &&
                                     std::abs(line.intercept + 255 * line.slope - low - span) <= slack * span
                               : !is_floating(dtype) || (line.slope < 0.25 && line.slope > 0.25 / 255);
    if (fits) continue;
    return Suspicion{
        "image_scaling",
        strf("in channel {} the levels 0 and 255 became about {:.3g} and {:.3g}, but {:.3g} and {:.3g} are expected", c,
             line.intercept, line.intercept + 255 * line.slope, low + 0, low + span),
        "scale and normalise as in training, usually by dividing by 255 first; if the network does take "
        "these values, say so with --scale, --mean and --std"};
  }
  return std::nullopt;
}

}  // namespace

Tensor preprocessed(std::span<const image::Pixels> images, const Type& input, const image::Preprocessing& how) {
  const std::shared_ptr<Device> cpu = open_cpu(1);
  const std::unique_ptr<Queue> queue = cpu->make_queue();
  Tensor result(input.dtype, image::shape_for(images, input, how));
  runtime::ImageInput preprocessor(*cpu, *queue);
  preprocessor.set(images, how, input, result.shape());
  preprocessor.write(static_cast<std::byte*>(result.strided().data));
  return result;
}

std::vector<Suspicion> examine_pixels(const image::Pixels& image, const Tensor& tensor, const image::Settings& settings,
                                      bool channels_last) {
  const auto how = image::Preprocessing::from(settings, channels_last);
  const image::ImageAxes axes = image::image_axes(tensor.type(), how);
  const Extent extent{axes.channel < 0 ? 1 : tensor.shape()[axes.channel], tensor.shape()[axes.height],
                      tensor.shape()[axes.width]};
  const auto [channels, height, width] = extent;
  std::array<Arrangement, 4> arrangements{{{{height * width, width, 1}, "CHW"},
                                           {{1, width * channels, channels}, "HWC"},
                                           {{height * width, 1, height}, "CWH"},
                                           {{1, channels, height * channels}, "WHC"}}};
  if (axes.channel > axes.height) std::swap(arrangements[0], arrangements[1]);

  const std::vector<Cells> framings = framings_of(image, extent, how);
  Guess best;
  for (size_t arrangement = 0; arrangement < arrangements.size(); ++arrangement) {
    for (const bool flipped : {false, true}) {
      std::array<int64_t, 3> strides = arrangements.at(arrangement).strides;
      const int64_t start = flipped ? (height - 1) * strides[1] : 0;
      strides[1] *= flipped ? -1 : 1;
      const Cells seen = cells_of(tensor, extent, strides, start);
      for (const bool swapped : {false, true}) {
        const Guess next = best_framing({arrangement, flipped, swapped}, seen, framings);
        if (next.unexplained + 1e-6 < decisive * best.unexplained) best = next;
      }
    }
  }
  if (best.unexplained > most_unexplained) {
    return {{"image_differs", "the tensor does not show this image in any usual layout",
             "check that it was made of this file, with the right width, height and pitch of rows; or let set_image "
             "make it"}};
  }

  std::vector<Suspicion> found;
  if (best.arrangement != 0) {
    found.push_back({"image_layout",
                     strf("the elements lie in the order {}, but the network takes {}",
                          arrangements.at(best.arrangement).order, arrangements[0].order),
                     "transpose the array rather than reshape it, or let set_image make it"});
  }
  if (best.flipped) {
    found.push_back({"image_flipped", "the rows run from the bottom up, as those of a Windows bitmap do",
                     "start at the top row, or give set_image that row and a negative pitch"});
  }
  if (best.swapped) {
    const bool wants_bgr = how.channels == image::Channels::bgr;
    found.push_back({"image_channels",
                     strf("the channels are in the order {}, but the network takes {}", wants_bgr ? "RGB" : "BGR",
                          wants_bgr ? "BGR" : "RGB"),
                     "swap red and blue; if the network was trained on this order, say so with --channels"});
  }
  const bool declared =
      settings.contains("image.scale") || settings.contains("image.mean") || settings.contains("image.std");
  if (auto scaling = judge_scaling(best.lines, how, declared, tensor.dtype())) found.push_back(*scaling);
  return found;
}

}  // namespace kiln::diagnose
