// The transforms of Winograd's F(m x m, 3 x 3) (Lavin and Gray, 2015), with channels along the vector.
// The points are 0, m / 2 pairs ±a, and infinity, in that order. A pair shares its even and its odd terms.
#include "backend/cpu/simd/vector.h"

namespace kiln::cpu::KILN_ISA {
namespace {

template <int M>
struct Coefficients {
  static constexpr int pairs = M / 2;
  /// Points near 1 magnify rounding errors least.
  static constexpr std::array<double, 3> points = M == 4 ? std::array{0.625, 1.5, 0.0} : std::array{1.0, 2.0, 0.5};

  /// [k]: the product of (u - a²) over all pairs but k, lowest power of u first. [pairs]: that over all.
  std::array<std::array<float, pairs + 1>, pairs + 1> product{};
  std::array<std::array<float, M + 1>, pairs> power{};
  /// Lagrange's denominators, inverted: for each pair, then for 0.
  std::array<float, pairs + 1> weight{};

  constexpr Coefficients() {
    for (int k = 0; k <= pairs; ++k) {
      const double at = k < pairs ? points[k] * points[k] : 0;
      std::array<double, pairs + 1> terms{1};
      double denominator = k < pairs ? 2 * at : 1;
      for (int other = 0; other < pairs; ++other) {
        if (other == k) continue;
        const double root = points[other] * points[other];
        for (int i = pairs; i >= 0; --i) terms[i] = (i > 0 ? terms[i - 1] : 0) - root * terms[i];
        denominator *= at - root;
      }
      for (int i = 0; i <= pairs; ++i) product[k][i] = static_cast<float>(terms[i]);
      weight[k] = static_cast<float>(1 / denominator);
      for (int i = 0; k < pairs && i <= M; ++i) {
        power[k][i] = i == 0 ? 1 : power[k][i - 1] * static_cast<float>(points[k]);
      }
    }
  }
};

template <int M>
constexpr Coefficients<M> coefficients;

template <int Count>
using Line = std::array<Vector, Count>;

HWY_INLINE Vector add_multiple(Vector sum, float factor, Vector x) {
  if (factor == 1) return sum + x;
  if (factor == -1) return sum - x;
  return hn::MulAdd(all(factor), x, sum);
}

template <int M>
HWY_INLINE Line<M + 2> filter_to_points(const Line<3>& taps) {
  constexpr auto& c = coefficients<M>;
  Line<M + 2> points;
  points[0] = taps[0] * all(c.weight[M / 2]);
  KILN_UNROLL
  for (int k = 0; k < M / 2; ++k) {
    const Vector even = add_multiple(taps[0], c.power[k][2], taps[2]);
    points[2 * k + 1] = add_multiple(even, c.power[k][1], taps[1]) * all(c.weight[k]);
    points[2 * k + 2] = add_multiple(even, -c.power[k][1], taps[1]) * all(c.weight[k]);
  }
  points[M + 1] = taps[2];
  return points;
}

template <int M>
HWY_INLINE Line<M + 2> input_to_points(const Line<M + 2>& pixels) {
  constexpr auto& c = coefficients<M>;
  // Every second pixel from `first` on, weighted by a product, whose leading coefficient is 1.
  const auto weighted = [&](int k, int degree, int first) KILN_INLINED {
    Vector sum = pixels[first + 2 * degree];
    KILN_UNROLL
    for (int i = 0; i < degree; ++i) sum = add_multiple(sum, c.product[k][i], pixels[first + 2 * i]);
    return sum;
  };
  Line<M + 2> points;
  points[0] = weighted(M / 2, M / 2, 0);
  KILN_UNROLL
  for (int k = 0; k < M / 2; ++k) {
    const Vector even = weighted(k, M / 2 - 1, 2);
    const Vector odd = weighted(k, M / 2 - 1, 1);
    points[2 * k + 1] = add_multiple(even, c.power[k][1], odd);
    points[2 * k + 2] = add_multiple(even, -c.power[k][1], odd);
  }
  points[M + 1] = weighted(M / 2, M / 2, 1);
  return points;
}

template <int M>
HWY_INLINE Line<M> points_to_output(const Line<M + 2>& points) {
  constexpr auto& c = coefficients<M>;
  Line<M> pixels;
  pixels[0] = points[0];
  pixels[M - 1] = points[M + 1];
  KILN_UNROLL
  for (int k = 0; k < M / 2; ++k) {
    const Line<2> parts{points[2 * k + 1] + points[2 * k + 2], points[2 * k + 1] - points[2 * k + 2]};
    KILN_UNROLL
    for (int i = 0; i < M; ++i) {
      const bool first = k == 0 && i > 0 && i < M - 1;
      pixels[i] = first ? parts[i % 2] * all(c.power[k][i]) : add_multiple(pixels[i], c.power[k][i], parts[i % 2]);
    }
  }
  return pixels;
}

/// Transforms the columns of a square that `load(y, x)` reads, then its rows, and calls `emit(y, row)`.
template <int From, int To, Line<To> (*Transform)(const Line<From>&), class Load, class Emit>
HWY_INLINE void transform_square(const Load& load, const Emit& emit) {
  std::array<Line<From>, To> halfway;
  for (int x = 0; x < From; ++x) {
    Line<From> column;
    KILN_UNROLL
    for (int y = 0; y < From; ++y) column[y] = load(y, x);
    const Line<To> transformed = Transform(column);
    KILN_UNROLL
    for (int y = 0; y < To; ++y) halfway[y][x] = transformed[y];
  }
  for (int y = 0; y < To; ++y) emit(y, Transform(halfway[y]));
}

template <int Side>
HWY_INLINE auto store_points(float* points, int64_t stride) {
  return [=](int y, const Line<Side>& row) KILN_INLINED {
    KILN_UNROLL
    for (int x = 0; x < Side; ++x) {
      float* to = points + (y * Side + x) * stride;
      Whole::store(row[x], to);
      prefetch_far(to + 32);  // There are more streams than the hardware follows.
    }
  };
}

template <int M>
void transform_filter(const float* from, int64_t from_stride, float* points, int64_t point_stride, int64_t count) {
  for (int64_t at = 0; at < count; at += lanes) {
    transform_square<3, M + 2, filter_to_points<M>>(
        [&](int y, int x) KILN_INLINED { return Whole::load(from + (y * 3 + x) * from_stride + at); },
        store_points<M + 2>(points + at, point_stride));
  }
}

/// What each of the three taps contributes to each point.
template <int M>
constexpr auto filter_matrix = [] {
  constexpr auto& c = coefficients<M>;
  std::array<std::array<float, 3>, M + 2> rows{};
  rows[0][0] = c.weight[M / 2];
  for (int k = 0; k < M / 2; ++k) {
    rows[2 * k + 1] = {c.weight[k], c.weight[k] * c.power[k][1], c.weight[k] * c.power[k][2]};
    rows[2 * k + 2] = {c.weight[k], -c.weight[k] * c.power[k][1], c.weight[k] * c.power[k][2]};
  }
  rows[M + 1][2] = 1;
  return rows;
}();

template <int M>
void transform_filter_row(int64_t row, const float* from, float* points, int64_t point_stride, int64_t count) {
  const auto sweep = [&](const auto& column) KILN_INLINED {
    for (int64_t at = 0; at < count; at += lanes, from += 9 * lanes) {
      const Line<M + 2> line = filter_to_points<M>({column(from), column(from + lanes), column(from + 2 * lanes)});
      KILN_UNROLL
      for (int x = 0; x < M + 2; ++x) Whole::store(line[x], points + x * point_stride + at);
    }
  };
  const std::array<float, 3>& shares = filter_matrix<M>[row];
  const Vector top = all(shares[0]), middle = all(shares[1]), bottom = all(shares[2]);
  if (row == 0) {
    sweep([&](const float* taps) KILN_INLINED { return top * Whole::load(taps); });
  } else if (row == M + 1) {
    sweep([&](const float* taps) KILN_INLINED { return Whole::load(taps + 6 * lanes); });
  } else {
    sweep([&](const float* taps) KILN_INLINED {
      const Vector ends = hn::MulAdd(bottom, Whole::load(taps + 6 * lanes), top * Whole::load(taps));
      return hn::MulAdd(middle, Whole::load(taps + 3 * lanes), ends);
    });
  }
}

template <int M>
void transform_input(const float* const* pixels, int64_t shift, int64_t ahead, int64_t channels, float* points,
                     int64_t point_stride) {
  each_vector(channels, [&](int64_t at, auto part) KILN_INLINED {
    transform_square<M + 2, M + 2, input_to_points<M>>(
        [&](int y, int x) KILN_INLINED {
          const float* from = pixels[y * (M + 2) + x] + shift + at;
          if (y >= 2) prefetch_far(from + ahead);
          return part.load(from);
        },
        store_points<M + 2>(points + at, point_stride));
  });
}

template <int M>
void transform_output(const WinogradTile& given) {
  const WinogradTile tile = given;  // Stores cannot change a copy, so it may stay in registers.
  const Finish& finish = tile.finish;
  each_vector(tile.channels, [&](int64_t at, auto part) KILN_INLINED {
    const Vector bias = finish.bias != nullptr ? part.load(finish.bias + at) : zero();
    transform_square<M + 2, M, points_to_output<M>>(
        [&](int y, int x) KILN_INLINED {
          const float* from = tile.points + (y * (M + 2) + x) * tile.point_stride + at;
          prefetch_far(from + 64);
          return Whole::load(from);
        },
        [&](int y, Line<M> row) KILN_INLINED {
          if (y >= tile.height) return;
          KILN_UNROLL
          for (int x = 0; x < M; ++x) row[x] += bias;
          apply_finish(finish, row, [&](int x) KILN_INLINED {
            if (x >= tile.width) return zero();
            const float* from = finish.addend.data + y * tile.addend_line + x * finish.addend.stride + at;
            prefetch_far(from + tile.pixels_ahead * finish.addend.stride);
            return part.load(from);
          });
          KILN_UNROLL
          for (int x = 0; x < M; ++x) {
            float* to = tile.out + y * tile.out_line + x * tile.out_stride + at;
            if (x < tile.width) part.store(row[x], to);
            prefetch_far(to + tile.pixels_ahead * tile.out_stride);
          }
        });
  });
}

template <int M>
constexpr Simd::Winograd transforms{M, transform_filter<M>, transform_filter_row<M>, transform_input<M>,
                                    transform_output<M>};

}  // namespace

void install_winograd(Simd& simd) { simd.winograd = {transforms<2>, transforms<4>, transforms<6>}; }

}  // namespace kiln::cpu::KILN_ISA
