#include "backend/cpu/whole_winograd.h"

#include <algorithm>
#include <cstring>

namespace kiln::cpu {
namespace {

using Line = std::array<int, 6>;

/// The last point of F(4x4) is halved, to stay within 16 bits, and the sums' transform doubles it again.
Line points_of(int64_t size, int a, int b, int c) {
  if (size == 2) return {2 * a, a + b + c, a - b + c, 2 * c};
  return {6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c, 12 * c};
}

int weight_at(const Strided& filters, int64_t filter, int64_t channel, int64_t y, int64_t x) {
  const Ints& strides = filters.strides;
  return static_cast<const int8_t*>(
      filters.data)[filter * strides[0] + channel * strides[1] + y * strides[2] + x * strides[3]];
}

}  // namespace

bool sums_fit(const WinogradVariant& variant, const Strided& filters, DType input) {
  const int64_t limit = int64_t{1} << (variant.transforms.size == 2 ? 29 : 25);
  for (int64_t filter = 0; filter < filters.shape[0] && filters.shape[1] * 9 * 128 * 255 >= limit; ++filter) {
    int64_t above = 0;
    int64_t below = 0;
    for (int64_t channel = 0; channel < filters.shape[1]; ++channel) {
      for (int64_t tap = 0; tap < 9; ++tap) {
        const int weight = weight_at(filters, filter, channel, tap / 3, tap % 3);
        above += std::max(weight, 0);
        below -= std::min(weight, 0);
      }
    }
    if ((input == DType::u8 ? 255 * std::max(above, below) : 128 * (above + below)) >= limit) return false;
  }
  return true;
}

void pack_whole_filters(const WinogradVariant& variant, const Strided& from, float* to, Passes& passes) {
  passes.add(variant.panels.count(), [=](int64_t panel, Workspace& /*workspace*/) {
    const Panels& panels = variant.panels;
    const int64_t size = variant.transforms.size;
    const int64_t width = panels.width_of(panel);
    float* const words = to + panels.start_of(panel);
    std::fill_n(words, panels.taps * panels.depth * width, 0.F);
    for (int64_t channel = 0; channel < panels.channels; ++channel) {
      for (int64_t column = 0; column < panels.columns_of(panel); ++column) {
        const auto at = [&](int64_t y, int64_t x) {
          return weight_at(from, panel * panels.width + column, channel, y, x);
        };
        std::array<Line, 3> half{};
        for (int64_t x = 0; x < 3; ++x) half[x] = points_of(size, at(0, x), at(1, x), at(2, x));
        auto* place = reinterpret_cast<std::byte*>(words + channel / 2 * width + column) + channel % 2 * 2;
        for (int64_t y = 0; y < size + 2; ++y) {
          const Line line = points_of(size, half[0][y], half[1][y], half[2][y]);
          for (int64_t x = 0; x < size + 2; ++x, place += panels.depth * width * sizeof(float)) {
            const auto point = static_cast<int16_t>(line[x]);
            std::memcpy(place, &point, sizeof point);
          }
        }
      }
    }
  });
}

}  // namespace kiln::cpu
