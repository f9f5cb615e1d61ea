// The arithmetic of backend/frame.h on whole vectors. They are the compiler's own, which mix with ints in a formula.
#include "backend/cpu/simd/vector.h"
#include "backend/frame.h"

namespace kiln::cpu::KILN_ISA {
namespace {

using Colours [[gnu::vector_size(lanes * sizeof(int))]] = int;

HWY_INLINE Colours load_colours(const int* from) {
  Colours colours;
  std::memcpy(&colours, from, sizeof colours);
  return colours;
}

HWY_INLINE void store_colours(Colours colours, int* to) { std::memcpy(to, &colours, sizeof colours); }

HWY_FLATTEN void decode_colours(const pixel::Frame& frame, int* colours, int64_t count) {
  for (int64_t i = 0; i < count; i += lanes)
    store_colours(pixel::decoded(frame, load_colours(colours + i)), colours + i);
}

HWY_FLATTEN void blend_colours(const pixel::Taps& taps, int position, const int* lines, int64_t stride, int* out,
                               int64_t count) {
  const int length = taps.end(position) - taps.first(position);
  for (int64_t i = 0; i < count; i += lanes) {
    pixel::Blend<Colours> sum;
    for (int tap = 0; tap < length; ++tap) sum.add(load_colours(lines + tap * stride + i), taps.weights(tap)[position]);
    store_colours(sum.colour(), out + i);
  }
}

HWY_FLATTEN void blend_corners(const pixel::Frame& frame, int row, const int* corners, int64_t stride, int* out) {
  const int upper = frame.down.weights(0)[row], lower = frame.down.weights(1)[row];
  const int *left = frame.across.weights(0), *right = frame.across.weights(1);
  for (int64_t i = 0; i < stride; i += lanes) {
    const auto corner = [&](int number) { return load_colours(corners + number * stride + i); };
    const Colours four[4] = {corner(0), corner(1), corner(2), corner(3)};
    store_colours(pixel::bilinear(four, load_colours(left + i), load_colours(right + i), upper, lower), out + i);
  }
}

}  // namespace

void install_pixels(Simd& simd) {
  simd.decode_colours = decode_colours;
  simd.blend_colours = blend_colours;
  simd.blend_corners = blend_corners;
}

}  // namespace kiln::cpu::KILN_ISA
