#include "kernels/values.h"

#include <array>
#include <cmath>
#include <limits>
#include <random>

namespace kiln::testing {
namespace {

using enum Values::Kind;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

constexpr auto real_edges = std::to_array<double>(
    {0,  -0.0, 1,  -1,  0.5,  -0.5, 1.5,   2.5,    -2.5, 2,     -3,   1e-3, -1e-3,    1e-20,     0.999,
     20, -20,  88, 100, -100, 255,  60000, -60000, 3e9,  -1e10, 1e19, 1e30, infinity, -infinity, not_a_number});

constexpr auto integer_edges =
    std::to_array<int64_t>({0,         1,          -1,        2,         -2,
                            3,         7,          -7,        8,         31,
                            32,        63,         64,        127,       128,
                            255,       32767,      -32768,    65536,     INT32_MAX,
                            INT32_MIN, UINT32_MAX, INT64_MAX, INT64_MIN, (int64_t{1} << 32) + 1});

/// Overwrites the first elements.
template <class T, size_t count>
void place_edges(std::span<T> elements, const std::array<T, count>& list, Values::Kind kind) {
  if (kind != edges && kind != other_edges) return;
  const size_t used = elements.size() > count * count ? count * count : std::min(count, elements.size());
  for (size_t i = 0; i < used; ++i) elements[i] = list[kind == edges ? i % count : i / count];
}

}  // namespace

Tensor make_values(const Values& values, DType dtype, const Ints& shape, uint64_t seed, DType exact_in) {
  std::mt19937_64 random(seed);
  const auto draw = [&] { return values.least + (values.greatest - values.least) * 0x1p-53 * double(random() >> 11); };
  if (!is_floating(dtype)) {
    Tensor tensor(DType::i64, shape);
    const std::span<int64_t> elements = tensor.mutable_values<int64_t>();
    for (int64_t& element : elements) element = dtype == DType::boolean ? int64_t(random() % 2) : std::llround(draw());
    place_edges(elements, integer_edges, values.kind);
    return tensor.converted(dtype);
  }

  Tensor tensor(DType::f64, shape);
  const std::span<double> elements = tensor.mutable_values<double>();
  const size_t width = shape.empty() ? 1 : shape.back();
  for (size_t i = 0; i < elements.size(); ++i) {
    elements[i] = values.kind == whole ? std::round(draw()) : draw();
    if (values.kind == boxes) {
      elements[i] =
          i % 4 < 2 ? std::round(elements[i]) : elements[i - 2] + std::round((elements[i] - values.least) / 4);
    }
    if (values.kind == spoilt && random() % 150 == 0) {
      elements[i] = std::array{not_a_number, infinity, -infinity}[random() % 3];
    }
    if (values.kind == masked) {
      const size_t column = i % width;
      if (column % 3 == 1 || (i / width % 2 == 1 && 3 * column < 2 * width - 6)) elements[i] = -infinity;
    }
  }
  place_edges(elements, real_edges, values.kind);
  return tensor.converted(exact_in).converted(dtype);
}

}  // namespace kiln::testing
