#include "image/resample.h"

#include <algorithm>
#include <cmath>

namespace kiln::image {
namespace {

/// The neighbouring positions that one new position is a blend of.
struct Taps {
  int64_t first = 0;
  std::vector<float> weights;
};

/// For `count` positions that cover the central `extent` of `size`.
std::vector<Taps> triangle_filter(int64_t size, double extent, int64_t count) {
  const double step = extent / static_cast<double>(count);
  const double radius = std::max(step, 1.0);
  const double start = (static_cast<double>(size) - extent) / 2;
  std::vector<Taps> filter(count);
  for (int64_t position = 0; position < count; ++position) {
    const double centre = start + (static_cast<double>(position) + 0.5) * step;
    Taps& taps = filter[position];
    taps.first = std::max<int64_t>(std::llround(centre - radius), 0);
    const int64_t end = std::min<int64_t>(std::llround(centre + radius), size);
    float total = 0;
    for (int64_t tap = taps.first; tap < end; ++tap) {
      const double distance = std::abs(static_cast<double>(tap) + 0.5 - centre) / radius;
      total += taps.weights.emplace_back(static_cast<float>(std::max(1 - distance, 0.0)));
    }
    for (float& weight : taps.weights) weight /= total;
  }
  return filter;
}

/// Filters the middle axis of [outer, size, inner].
std::vector<uint8_t> filtered(const std::vector<uint8_t>& from, int64_t outer, int64_t size, int64_t inner,
                              const std::vector<Taps>& filter) {
  std::vector<uint8_t> result(outer * filter.size() * inner);
  std::vector<float> sums(inner);
  uint8_t* to = result.data();
  for (int64_t line = 0; line < outer; ++line) {
    for (const Taps& taps : filter) {
      std::ranges::fill(sums, 0.5F);  // So that truncation rounds.
      const uint8_t* source = from.data() + (line * size + taps.first) * inner;
      for (const float weight : taps.weights) {
        for (float& sum : sums) sum += weight * static_cast<float>(*source++);
      }
      for (const float sum : sums) *to++ = static_cast<uint8_t>(sum);
    }
  }
  return result;
}

}  // namespace

Raster resample(Raster from, int64_t width, int64_t height, bool crop) {
  if (from.width == width && from.height == height) return from;
  auto across = static_cast<double>(from.width);
  auto down = static_cast<double>(from.height);
  if (crop) {
    const double proportion = static_cast<double>(width) / static_cast<double>(height);
    across = std::min(across, down * proportion);
    down = std::min(down, across / proportion);
  }
  const std::vector<uint8_t> rows =
      filtered(from.samples, from.height, from.width, from.channels, triangle_filter(from.width, across, width));
  return {width, height, from.channels,
          filtered(rows, 1, from.height, width * from.channels, triangle_filter(from.height, down, height))};
}

}  // namespace kiln::image
