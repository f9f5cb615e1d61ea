// Both libraries compute some of this in single precision, and a rounding there can move the image by a pixel.
#include "image/resample.h"

#include <algorithm>
#include <cmath>

#include "backend/frame.h"

namespace kiln::image {
namespace {

double ratio(int64_t above, int64_t below) { return static_cast<double>(above) / static_cast<double>(below); }

Extent whole_extent(int64_t size, int64_t count, int64_t offset = 0) {
  return {.size = size, .offset = offset, .count = count, .step = ratio(size, count)};
}

/// As ImageOps.fit.
Placement pillow_crop(const Pixels& image, int64_t width, int64_t height) {
  const auto central = [](int64_t size, double kept, int64_t count) {
    const double margin = (static_cast<double>(size) - kept) / 2;
    const auto start = static_cast<float>(margin), end = static_cast<float>(margin + kept);
    return Extent{.size = size, .count = count, .step = (end - start) / static_cast<double>(count), .start = start};
  };
  const double wanted = ratio(width, height), found = ratio(image.width, image.height);
  const auto across = static_cast<double>(image.width), down = static_cast<double>(image.height);
  return {central(image.width, found > wanted ? wanted * down : across, width),
          central(image.height, found < wanted ? across / wanted : down, height)};
}

/// As ImageOps.pad, which rounds ties to even.
Placement pillow_letterbox(const Pixels& image, int64_t width, int64_t height) {
  const auto padded = [](int64_t size, double length, int64_t room) {
    const int64_t count = std::clamp<int64_t>(std::llrint(length), 1, room);
    return whole_extent(size, count, std::llrint(ratio(room - count, 2)));
  };
  return {padded(image.width, ratio(image.width, image.height) * static_cast<double>(height), width),
          padded(image.height, ratio(image.height, image.width) * static_cast<double>(width), height)};
}

/// As blobFromImageWithParams.
Placement opencv_placement(const Pixels& image, int64_t width, int64_t height, Fit fit) {
  const float across = static_cast<float>(width) / static_cast<float>(image.width);
  const float down = static_cast<float>(height) / static_cast<float>(image.height);
  const auto extent = [&](int64_t size, int64_t room) {
    if (fit == Fit::crop) {
      const double factor = std::max(across, down);
      const int64_t length = std::llrint(static_cast<double>(size) * factor);
      return Extent{.size = size, .count = room, .step = 1 / factor, .skipped = (length - room) / 2};
    }
    const auto length = static_cast<int64_t>(static_cast<float>(size) * std::min(across, down));
    const int64_t count = fit == Fit::stretch ? room : std::clamp<int64_t>(length, 1, room);
    return Extent{.size = size, .offset = (room - count) / 2, .count = count, .step = 1 / ratio(count, size)};
  };
  return {extent(image.width, width), extent(image.height, height)};
}

/// Room for a table at the end of the others.
class TapTable {
 public:
  TapTable(std::vector<int>& tables, int64_t count, int64_t taps) : count_(count) {
    tables.resize(tables.size() + (2 + taps) * count);
    table_ = tables.data() + tables.size() - (2 + taps) * count;
  }

  void set_range(int64_t position, int64_t first, int64_t end) {
    table_[position] = static_cast<int>(first);
    table_[count_ + position] = static_cast<int>(end);
  }
  void set_weight(int64_t position, int64_t tap, int64_t weight) {
    table_[(2 + tap) * count_ + position] = static_cast<int>(weight);
  }

 private:
  int64_t count_;
  int* table_;
};

void append_two_taps(const Extent& extent, std::vector<int>& tables) {
  TapTable table(tables, extent.count, 2);
  const auto inside = [&](int64_t tap) { return std::clamp<int64_t>(tap, 0, extent.size - 1); };
  constexpr float whole = 1 << pixel::bilinear_bits;
  for (int64_t i = 0; i < extent.count; ++i) {
    const auto centre = static_cast<float>((static_cast<double>(i + extent.skipped) + 0.5) * extent.step - 0.5);
    const float before = std::floor(centre), share = centre - before;
    table.set_range(i, inside(static_cast<int64_t>(before)), inside(static_cast<int64_t>(before) + 1) + 1);
    table.set_weight(i, 0, std::llrint((1 - share) * whole));
    table.set_weight(i, 1, std::llrint(share * whole));
  }
}

double triangle(double x) { return std::max(1 - x, 0.0); }

/// Keys's, with a = -1/2.
double cubic(double x) {
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/// The filter widens with the reduction, so that every pixel counts.
void append_antialiased(const Extent& extent, double (*shape)(double), double support, std::vector<int>& tables) {
  const double width = std::max(extent.step, 1.0), radius = support * width, narrowing = 1 / width;
  TapTable table(tables, extent.count, 2 * static_cast<int64_t>(std::ceil(radius)) + 1);
  for (int64_t i = 0; i < extent.count; ++i) {
    const double centre = extent.start + (static_cast<double>(i) + 0.5) * extent.step;
    const auto edge = [](double place) { return static_cast<int64_t>(std::floor(place + 0.5)); };
    const int64_t first = std::max<int64_t>(edge(centre - radius), 0),
                  end = std::min(edge(centre + radius), extent.size);
    const auto weight = [&](int64_t tap) {
      return shape(std::abs((static_cast<double>(tap) - centre + 0.5) * narrowing));
    };
    double total = 0;
    for (int64_t tap = first; tap < end; ++tap) total += weight(tap);
    table.set_range(i, first, end);
    for (int64_t tap = first; tap < end; ++tap) {
      table.set_weight(i, tap - first, std::llround(weight(tap) / total * (1 << pixel::antialiased_bits)));
    }
  }
}

}  // namespace

Placement place(const Pixels& image, int64_t width, int64_t height, const Preprocessing& how) {
  if (how.filter == Filter::opencv_bilinear) return opencv_placement(image, width, height, how.fit);
  if (how.fit == Fit::crop) return pillow_crop(image, width, height);
  if (how.fit == Fit::letterbox) return pillow_letterbox(image, width, height);
  return {whole_extent(image.width, width), whole_extent(image.height, height)};
}

void append_taps(const Extent& extent, Filter filter, std::vector<int>& tables) {
  switch (filter) {
    case Filter::pillow_bilinear: return append_antialiased(extent, triangle, 1, tables);
    case Filter::pillow_bicubic: return append_antialiased(extent, cubic, 2, tables);
    case Filter::opencv_bilinear: return append_two_taps(extent, tables);
  }
}

}  // namespace kiln::image
