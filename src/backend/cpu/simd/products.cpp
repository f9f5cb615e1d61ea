// The register tile of every matrix product and convolution.
#include <utility>

#include "backend/cpu/simd/vector.h"

namespace kiln::cpu::KILN_ISA {
namespace {

constexpr int64_t line_floats = 16;

/// As many as leave registers for a row of the panel, and for the pointers.
constexpr int most_rows(int vectors) {
  return (registers == 32 ? std::array{0, 10, 10, 8, 6} : std::array{0, 8, 6, 4, 0})[vectors];
}

template <int Height, int Width>
class Tile {
 public:
  HWY_INLINE Tile(const PanelProduct& product, int64_t row) : row_(row), last_(product.columns - (Width - 1) * lanes) {
    if (product.start.data == nullptr) {
      each([&](int i) KILN_INLINED { sums_[i] = zero(); });
    } else {
      each([&](int i) KILN_INLINED { sums_[i] = load(product.start, i); });
    }
  }

  HWY_INLINE void accumulate(PanelProduct& product, const float* const* rows, const float* panel) {
    std::array<const float*, Height> left;
    KILN_UNROLL
    for (int r = 0; r < Height; ++r) left[r] = rows[r] + product.shift;
    const int64_t depth = product.depth;
    const char* ahead = reinterpret_cast<const char*>(product.next_panel);
    int64_t k = 0;
    for (; k + Simd::unroll <= depth; k += Simd::unroll) {
      if (k % line_floats == 0) {
        KILN_UNROLL
        for (int r = 0; r < Height; ++r) prefetch_far(left[r] + k + product.next_left);
      }
      KILN_UNROLL
      for (int u = 0; u < Simd::unroll; ++u, panel += Width * lanes) {
        if (u < Width * lanes / line_floats || u == 0) prefetch_far(ahead + u * line_floats * sizeof(float));
        step(left, k + u, panel);
      }
      ahead += product.next_panel_step;
    }
    product.next_panel = reinterpret_cast<const float*>(ahead);
    for (; k < depth; ++k, panel += Width * lanes) step(left, k, panel);
  }

  HWY_INLINE void finish(const PanelProduct& product) {
    const Rows addend = product.finish.addend;
    apply_finish(product.finish, sums_, [&](int i) KILN_INLINED { return load(addend, i); });
    const int64_t stride = product.out_stride;
    float* out = product.out + row_ * stride;
    each([&](int i) KILN_INLINED {
      float* to = out + i / Width * stride + i % Width * lanes;
      i % Width == Width - 1 ? last_.store(sums_[i], to) : Whole::store(sums_[i], to);
    });
  }

 private:
  template <class Visit>
  static HWY_INLINE void each(const Visit& visit) {
    _Pragma("GCC unroll 32") for (int i = 0; i < Height * Width; ++i) visit(i);
  }

  HWY_INLINE Vector load(Rows rows, int i) const {
    const float* from = rows.data + (row_ + i / Width) * rows.stride + i % Width * lanes;
    return i % Width == Width - 1 ? last_.load(from) : Whole::load(from);
  }

  HWY_INLINE void step(const std::array<const float*, Height>& left, int64_t k, const float* panel) {
    std::array<Vector, Width> weights;
    KILN_UNROLL
    for (int v = 0; v < Width; ++v) weights[v] = hn::Load(floats, panel + v * lanes);
    KILN_UNROLL
    for (int r = 0; r < Height; ++r) {
      const Vector value = all(left[r][k]);
      KILN_UNROLL
      for (int v = 0; v < Width; ++v) {
        sums_[r * Width + v] = hn::MulAdd(value, weights[v], sums_[r * Width + v]);
        settle(sums_[r * Width + v]);
      }
    }
  }

  std::array<Vector, size_t{Height} * Width> sums_;
  int64_t row_;
  Part last_;
};

HWY_INLINE bool all_padding(const float* const* rows, int count, const float* zeros) {
  for (int r = 0; r < count; ++r) {
    if (rows[r] != zeros) return false;
  }
  return true;
}

template <int Height, int Width>
HWY_INLINE void prefetch_tile(const float* first, int64_t stride) {
  for (int r = 0; r < Height; ++r, first += stride) {
    KILN_UNROLL
    for (int64_t at = 0; at < Width * lanes; at += line_floats) prefetch_far(first + at);
  }
}

template <int Height, int Width>
void multiply(PanelProduct& product, int64_t first_row, int64_t tiles) {
  for (int64_t row = first_row; row < first_row + tiles * Height; row += Height) {
    if (product.cold_out) {
      const Rows addend = product.finish.addend;
      if (addend.data != nullptr) prefetch_tile<Height, Width>(addend.data + row * addend.stride, addend.stride);
      prefetch_tile<Height, Width>(product.out + row * product.out_stride, product.out_stride);
    }
    Tile<Height, Width> tile(product, row);
    for (int64_t tap = 0; tap < product.taps; ++tap) {
      const float* const* rows = product.left + tap * product.table_stride + row;
      if (all_padding(rows, Height, product.zeros)) continue;
      tile.accumulate(product, rows, product.panel + tap * product.depth * Width * lanes);
    }
    tile.finish(product);
  }
}

template <int Width>
void install_width(Simd& simd) {
  simd.tile_rows[Width] = most_rows(Width);
  [&]<int... Row>(std::integer_sequence<int, Row...>) {
    ((simd.multiply[Width][Row + 1] = multiply<Row + 1, Width>), ...);
  }(std::make_integer_sequence<int, most_rows(Width)>());
}

double saturate(int64_t rounds) {
  constexpr int chains = registers * 3 / 4;
  std::array<Vector, chains> sums;
  _Pragma("GCC unroll 32") for (int i = 0; i < chains; ++i) sums[i] = all(static_cast<float>(rounds + i));
  for (int64_t round = 0; round < rounds; ++round) {
    _Pragma("GCC unroll 32") for (int i = 0; i < chains; ++i) sums[i] = hn::MulAdd(sums[i], all(0.5F), all(0.25F));
  }
  Vector total = zero();
  _Pragma("GCC unroll 32") for (int i = 0; i < chains; ++i) total += sums[i];
  // The answer depends on the sums, so that they must be computed.
  return sum_of_lanes(total) > 0 ? 2.0 * chains * lanes * static_cast<double>(rounds) : 0;
}

}  // namespace

void install_products(Simd& simd) {
  install_width<1>(simd);
  install_width<2>(simd);
  install_width<3>(simd);
  install_width<4>(simd);
  simd.saturate = saturate;
}

}  // namespace kiln::cpu::KILN_ISA
