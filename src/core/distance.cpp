#include "core/distance.h"

#include <algorithm>
#include <cmath>

namespace kiln {
namespace {

/// Calls `use` with the elements as floats or as doubles, whichever holds them exactly.
template <class Use>
auto with_reals(const Tensor& tensor, Use use) {
  if (computed_as(tensor.dtype()) == DType::f32) return use(tensor.converted(DType::f32).aligned().values<float>());
  return use(tensor.converted(DType::f64).aligned().values<double>());
}

}  // namespace

double largest_magnitude(const Tensor& tensor) {
  return with_reals(tensor, [](auto values) {
    double largest = 0;
    for (const double value : values) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
    return largest;
  });
}

bool is_finite(const Tensor& tensor) {
  if (!is_floating(tensor.dtype())) return true;
  return with_reals(tensor,
                    [](auto values) { return std::ranges::all_of(values, [](double x) { return std::isfinite(x); }); });
}

double distance(const Tensor& got, const Tensor& want) {
  if (got.shape() != want.shape()) return INFINITY;
  const double gap = with_reals(got, [&](auto ours) {
    return with_reals(want, [&](auto theirs) {
      double largest = 0;
      for (size_t i = 0; i < ours.size(); ++i) {
        const double a = ours[i];
        const double b = theirs[i];
        if (a == b || (std::isnan(a) && std::isnan(b))) continue;
        largest = std::isnan(a - b) ? INFINITY : std::max(largest, std::abs(a - b));
      }
      return largest;
    });
  });
  const double scale = largest_magnitude(want);
  const double relative = scale > 0 ? gap / scale : gap;
  return gap > 0 && !is_floating(want.dtype()) ? std::max(relative, 1.0) : relative;
}

}  // namespace kiln
