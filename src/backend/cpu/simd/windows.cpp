// Depthwise convolution and pooling, with channels along the vector.
#include <limits>

#include "backend/cpu/simd/vector.h"

namespace kiln::cpu::KILN_ISA {
namespace {

enum class Combine : uint8_t { weighted, sum, max };

constexpr int block = Simd::window_block;

/// Each input pixel is loaded once for all the outputs of the block that it reaches.
template <Combine How, int Width, int Stride, class Lanes>
HWY_INLINE void slide_block(const WindowLine& line, int64_t x, int64_t channel, Lanes part) {
  const Finish& finish = line.finish;
  Vector start = How == Combine::max ? all(-std::numeric_limits<float>::infinity()) : zero();
  if (How == Combine::weighted && finish.bias != nullptr) start = part.load(finish.bias + channel);
  std::array<Vector, block> sums;
  KILN_UNROLL
  for (int i = 0; i < block; ++i) sums[i] = start;

  const float* const* pixels = line.table + x * Stride;
  for (int64_t y = 0; y < line.lines; ++y, pixels += line.table_stride) {
    std::array<Vector, Width> weights;
    if constexpr (How == Combine::weighted) {
      KILN_UNROLL
      for (int tap = 0; tap < Width; ++tap) {
        weights[tap] = Whole::load(line.weights + (channel * line.lines + y * lanes) * Width + tap * lanes);
      }
    }
    _Pragma("GCC unroll 32") for (int at = 0; at < (block - 1) * Stride + Width; ++at) {
      const Vector value = part.load(pixels[at] + channel);
      KILN_UNROLL
      for (int tap = 0; tap < Width; ++tap) {
        if (at < tap || (at - tap) % Stride != 0 || (at - tap) / Stride >= block) continue;
        Vector& sum = sums[(at - tap) / Stride];
        if constexpr (How == Combine::weighted) multiply_into(sum, value, weights[tap]);
        if constexpr (How == Combine::sum) sum += value;
        if constexpr (How == Combine::max) sum = greater_of(value, sum);
      }
    }
  }

  const int64_t count = line.pixels - x;
  if constexpr (How == Combine::weighted) {
    apply_finish(finish, sums, [&](int i) KILN_INLINED {
      return i < count ? part.load(finish.addend.data + (x + i) * finish.addend.stride + channel) : zero();
    });
  }
  const int64_t stride = line.out_stride;
  float* out = line.out + x * stride + channel;
  KILN_UNROLL
  for (int i = 0; i < block; ++i) {
    if (i < count) part.store(sums[i], out + i * stride);
  }
}

template <Combine How, int Width = 1, int Stride = 1>
void slide(const WindowLine& line) {
  for (int64_t x = 0; x < line.pixels; x += block) {
    each_vector(line.channels, [&](int64_t channel, auto part)
                                   KILN_INLINED { slide_block<How, Width, Stride>(line, x, channel, part); });
  }
}

template <int Width, int Stride>
constexpr Simd::Depthwise depthwise{Width, Stride, slide<Combine::weighted, Width, Stride>};

}  // namespace

void install_windows(Simd& simd) {
  simd.depthwise = {depthwise<1, 1>, depthwise<3, 1>, depthwise<3, 2>,
                    depthwise<5, 1>, depthwise<5, 2>, depthwise<7, 1>};
  simd.window_max = slide<Combine::max>;
  simd.window_sum = slide<Combine::sum>;
}

}  // namespace kiln::cpu::KILN_ISA
