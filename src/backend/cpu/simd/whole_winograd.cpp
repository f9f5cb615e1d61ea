// Winograd's transforms of integers; see backend/cpu/whole_winograd.h.
#include "backend/cpu/simd/vector.h"

namespace kiln::cpu::KILN_ISA {
namespace {

// The compiler's own vectors, whose arithmetic with small constants becomes shifts. They wrap around.
using Halves = uint16_t __attribute__((vector_size(lanes * 4)));
using Wholes = uint32_t __attribute__((vector_size(lanes * 4)));
using SignedWholes = int32_t __attribute__((vector_size(lanes * 4)));
using Raw = decltype(Vector::raw);

HWY_INLINE std::array<Halves, 4> to_points(const std::array<Halves, 4>& d) {
  return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
}

HWY_INLINE std::array<Halves, 6> to_points(const std::array<Halves, 6>& d) {
  const Halves even = d[4] - 4 * d[2], odd = d[3] - 4 * d[1];
  const Halves far_even = d[4] - d[2], far_odd = d[3] - d[1];
  return {4 * (d[0] - d[2]) + far_even, even + odd, even - odd, far_even + 2 * far_odd, far_even - 2 * far_odd,
          d[5] - d[3] - 4 * far_odd};
}

HWY_INLINE std::array<Wholes, 2> from_points(const std::array<Wholes, 4>& m) {
  return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
}

HWY_INLINE std::array<Wholes, 4> from_points(const std::array<Wholes, 6>& m) {
  const Wholes even = m[1] + m[2], odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
  return {m[0] + even + far_even, odd + 2 * far_odd, even + 4 * far_even, odd + 8 * far_odd + 2 * m[5]};
}

/// Applies `transform` to the columns of a square, and then to the rows of the result.
template <class T, size_t Side, size_t Made, class Load, class Transform, class Store>
HWY_INLINE void transform_square(const Load& load, const Transform& transform, const Store& store) {
  std::array<std::array<T, Side>, Made> half;
  KILN_UNROLL
  for (size_t x = 0; x < Side; ++x) {
    std::array<T, Side> line;
    KILN_UNROLL
    for (size_t y = 0; y < Side; ++y) line[y] = reinterpret_cast<T>(load(y * Side + x).raw);
    const std::array<T, Made> made = transform(line);
    KILN_UNROLL
    for (size_t y = 0; y < Made; ++y) half[y][x] = made[y];
  }
  KILN_UNROLL
  for (size_t y = 0; y < Made; ++y) {
    const std::array<T, Made> made = transform(half[y]);
    KILN_UNROLL
    for (size_t x = 0; x < Made; ++x) store(static_cast<int64_t>(y), static_cast<int64_t>(x), made[x]);
  }
}

template <int Size>
void transform_pairs(const float* const* pixels, int64_t shift, int64_t /*ahead*/, int64_t channels, float* points,
                     int64_t point_stride) {
  constexpr int side = Size + 2;
  each_vector(channels, [&](int64_t at, auto part) KILN_INLINED {
    transform_square<Halves, side, side>([&](size_t i) KILN_INLINED { return part.load(pixels[i] + shift + at); },
                                         [](const auto& line) KILN_INLINED { return to_points(line); },
                                         [&](int64_t y, int64_t x, Halves value) KILN_INLINED {
                                           Whole::store(Vector{reinterpret_cast<Raw>(value)},
                                                        points + (y * side + x) * point_stride + at);
                                         });
  });
}

/// Writes whole tiles and whole vectors.
template <int Size>
void transform_sums(const WinogradTile& tile) {
  constexpr uint32_t inverse_of_9 = 0x38E38E39;
  for (int64_t at = 0; at < tile.channels; at += lanes) {
    transform_square<Wholes, Size + 2, Size>(
        [&](size_t i) KILN_INLINED { return Whole::load(tile.points + i * tile.point_stride + at); },
        [](const auto& line) KILN_INLINED { return from_points(line); },
        [&](int64_t y, int64_t x, Wholes value) KILN_INLINED {
          // The filters' points make it 4 or 576 times the sum.
          const SignedWholes sum = Size == 2 ? reinterpret_cast<SignedWholes>(value) >> 2
                                             : reinterpret_cast<SignedWholes>(value * inverse_of_9) >> 6;
          Whole::store(Vector{reinterpret_cast<Raw>(sum)}, tile.out + y * tile.out_line + x * tile.out_stride + at);
        });
  }
}

}  // namespace

void install_whole_winograd(Simd& simd) {
  simd.whole_winograd = {{{2, nullptr, nullptr, transform_pairs<2>, transform_sums<2>},
                          {4, nullptr, nullptr, transform_pairs<4>, transform_sums<4>}}};
}

}  // namespace kiln::cpu::KILN_ISA
