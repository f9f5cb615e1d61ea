// The register tile of every matrix product and convolution.
#include <utility>

#include "backend/cpu/simd/vector.h"

namespace kiln::cpu::KILN_ISA {
namespace {

constexpr int64_t line_floats = 16;
constexpr int unroll = 4;

/// As many as leave registers for a row of the panel, and for the pointers.
constexpr int most_rows(int vectors) {
  return (registers == 32 ? std::array{0, 10, 10, 8, 6} : std::array{0, 8, 6, 4, 0})[vectors];
}

/// They are read from memory, since every register is taken.
[[maybe_unused]] alignas(64) constexpr auto ones = [] {
  std::array<int16_t, 2 * lanes> all_ones{};
  all_ones.fill(1);
  return all_ones;
}();

/// sum += the products of the integers in each word of a and b.
template <Words Kind>
HWY_INLINE void multiply_integers_into(Vector& sum, Vector a, Vector b) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
#ifdef __clang__
  [[maybe_unused]] decltype(Vector::raw) products;
#else
  // Always the same register, or g++ moves the sums about.
  [[maybe_unused]] register decltype(Vector::raw) products asm("xmm15");
#endif
  if constexpr (Kind == Words::small_quads) {
    asm volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(products)
                 : "v"(a.raw), "v"(b.raw), "m"(ones));
  } else if constexpr (Kind == Words::pairs) {
    asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum.raw), "=&v"(products) : "v"(a.raw), "v"(b.raw));
  } else if constexpr (lanes == 16) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
  }
#elif HWY_ARCH_X86
  if constexpr (Kind == Words::small_quads) {
    asm volatile("pmaddubsw %2, %1; pmaddwd %3, %1; paddd %1, %0"
                 : "+x"(sum.raw), "+&x"(a.raw)
                 : "x"(b.raw), "m"(ones));
  } else {
    asm volatile("pmaddwd %2, %1; paddd %1, %0" : "+x"(sum.raw), "+&x"(a.raw) : "x"(b.raw));
  }
#else
  const int16x8_t left = vreinterpretq_s16_f32(a.raw);
  const int16x8_t right = vreinterpretq_s16_f32(b.raw);
  const int32x4_t pairs = vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)), vmull_high_s16(left, right));
  sum.raw = vreinterpretq_f32_u32(vaddq_u32(vreinterpretq_u32_f32(sum.raw), vreinterpretq_u32_s32(pairs)));
  settle(sum);
#endif
}

template <int Height, int Width, Words Kind = Words::floats>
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
    int64_t k = 0;
    for (; k + unroll <= depth; k += unroll) {
      if (k % line_floats == 0) prefetch(product, left, k);
      KILN_UNROLL
      for (int u = 0; u < unroll; ++u, panel += Width * lanes)
        step(panel, [&](int r) KILN_INLINED { return left[r][k + u]; });
    }
    for (; k < depth; ++k, panel += Width * lanes) step(panel, [&](int r) KILN_INLINED { return left[r][k]; });
  }

  template <int Spacing>
  HWY_INLINE void accumulate_spaced(const PanelProduct& product, const float* left, const int64_t* offsets) {
    const float* panel = product.panel;
    for (int64_t k = 0; k < product.depth; ++k, panel += Width * lanes) {
      const float* first = left + offsets[k];
      asm("" : "+r"(first));  // An address of two registers would double the cost of each multiplication.
      step(panel, [&](int r) KILN_INLINED { return first[r * Spacing]; });
    }
  }

  HWY_INLINE void finish(const PanelProduct& product) {
    const Rows addend = product.finish.addend;
    if constexpr (Kind == Words::floats) {
      apply_finish(product.finish, sums_, [&](int i) KILN_INLINED { return load(addend, i); });
    }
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

  static HWY_INLINE void prefetch(PanelProduct& product, const std::array<const float*, Height>& left, int64_t k) {
    const float* next = product.next_panel;
    for (int64_t i = 0; i < product.next_panel_lines; ++i, next += line_floats) prefetch_far(next);
    product.next_panel = next;
    if (product.next_left == 0) return;
    KILN_UNROLL
    for (int r = 0; r < Height; ++r) prefetch_far(left[r] + k + product.next_left);
  }

  template <class Left>
  HWY_INLINE void step(const float* panel, const Left& left) {
    std::array<Vector, Width> weights;
    KILN_UNROLL
    for (int v = 0; v < Width; ++v) weights[v] = hn::Load(floats, panel + v * lanes);
    KILN_UNROLL
    for (int r = 0; r < Height; ++r) {
      const Vector value = all(left(r));
      KILN_UNROLL
      for (int v = 0; v < Width; ++v) {
        Vector& sum = sums_[r * Width + v];
        if constexpr (Kind != Words::floats) {
          multiply_integers_into<Kind>(sum, value, weights[v]);
        } else if constexpr (Width == 1 && lanes == 16) {
          sum = hn::MulAdd(value, weights[v], sum);  // The broadcast becomes part of the instruction.
          settle(sum);
        } else {
          multiply_into(sum, value, weights[v]);
        }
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
HWY_INLINE void prefetch_out(const PanelProduct& product, int64_t row) {
  if (!product.cold_out) return;
  const Rows addend = product.finish.addend;
  if (addend.data != nullptr) prefetch_tile<Height, Width>(addend.data + row * addend.stride, addend.stride);
  prefetch_tile<Height, Width>(product.out + row * product.out_stride, product.out_stride);
}

template <int Height, int Width, Words Kind>
void multiply(PanelProduct& product, int64_t first_row, int64_t tiles) {
  for (int64_t row = first_row; row < first_row + tiles * Height; row += Height) {
    if constexpr (Kind == Words::floats) prefetch_out<Height, Width>(product, row);
    Tile<Height, Width, Kind> tile(product, row);
    for (int64_t tap = 0; tap < product.taps; ++tap) {
      const float* const* rows = product.left + tap * product.table_stride + row;
      if (all_padding(rows, Height, product.zeros)) continue;
      tile.accumulate(product, rows, product.panel + tap * product.depth * Width * lanes);
    }
    tile.finish(product);
  }
}

template <int Height, int Width, int Spacing>
void multiply_shallow(const PanelProduct& product, const float* left, const int64_t* offsets, int64_t rows) {
  for (int64_t next = 0; next < rows; next += Height) {
    const int64_t row = next + Height <= rows ? next : rows - Height;
    prefetch_out<Height, Width>(product, row + 2 * Height);  // A tile is over too soon to fetch its own.
    Tile<Height, Width> tile(product, row);
    tile.template accumulate_spaced<Spacing>(product, left + row * Spacing, offsets);
    tile.finish(product);
  }
}

template <int Width, int Spacing, int Height = registers * 3 / 4 / (registers == 32 ? 2 : Width)>
constexpr Simd::Shallow shallow{Width, Spacing, Height, multiply_shallow<Height, Width, Spacing>};

template <int Width, Words Kind = Words::floats>
void install_width(Simd& simd) {
  simd.tile_rows[Width] = most_rows(Width);
  [&]<int... Row>(std::integer_sequence<int, Row...>) {
    ((simd.multiply[static_cast<size_t>(Kind)][Width][Row + 1] = multiply<Row + 1, Width, Kind>), ...);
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
  install_width<1, Words::pairs>(simd);
  install_width<2, Words::pairs>(simd);
#if HWY_ARCH_X86
  install_width<1, Words::small_quads>(simd);
  install_width<2, Words::small_quads>(simd);
  simd.byte_words = Words::small_quads;
#endif
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  install_width<1, Words::quads>(simd);
  install_width<2, Words::quads>(simd);
  if (lanes == 16 ? __builtin_cpu_supports("avx512vnni") : __builtin_cpu_supports("avxvnni")) {
    simd.byte_words = Words::quads;
  }
#endif
  simd.shallow = {shallow<1, 1>, shallow<1, 2>, shallow<1, 16>, shallow<2, 1>, shallow<2, 2>, shallow<2, 16>};
  simd.saturate = saturate;
}

}  // namespace kiln::cpu::KILN_ISA
