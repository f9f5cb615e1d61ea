#include "compile/variety.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace kiln {
namespace {

constexpr int64_t most_colours = 4;

bool repeats_every(std::span<const double> values, size_t period) {
  return std::ranges::equal(values.subspan(period), values.first(values.size() - period));
}

/// A row of four axes may be an image with its channels first or last.
bool is_flat(std::span<const double> row, const Ints& shape) {
  if (shape.size() != 4) return repeats_every(row, 1);
  if (shape[3] <= most_colours && shape[1] * shape[2] > 1 && repeats_every(row, shape[3])) return true;
  const size_t plane = shape[2] * shape[3] > 1 ? shape[2] * shape[3] : row.size();
  for (size_t at = 0; at < row.size(); at += plane) {
    if (!repeats_every(row.subspan(at, plane), 1)) return false;
  }
  return true;
}

}  // namespace

void Variety::add(const Tensor& batch) {
  if (batch.count() == 0) return;
  const Tensor reals = batch.converted(DType::f64);
  const std::span<const double> values = reals.values<double>();
  has_nan_ = has_nan_ || std::ranges::any_of(values, [](double value) { return std::isnan(value); });
  has_finite_value_ =
      has_finite_value_ || std::ranges::any_of(values, [](double value) { return std::isfinite(value); });
  const size_t length = values.size() / (batch.shape().size() > 1 ? batch.shape()[0] : 1);
  has_long_rows_ = has_long_rows_ || length > 1;
  for (size_t at = 0; at < values.size(); at += length) {
    const std::string_view bytes = reals.bytes().view().substr(at * sizeof(double), length * sizeof(double));
    if (rows_.size() < enough_rows) rows_.insert(std::hash<std::string_view>()(bytes));
    all_flat_ = all_flat_ && is_flat(values.subspan(at, length), batch.shape());
  }
}

}  // namespace kiln
