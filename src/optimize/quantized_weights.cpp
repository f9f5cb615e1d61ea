#include "optimize/quantized_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

namespace kiln {
namespace {

/// One filter, in steps.
class FilterRounding {
 public:
  void round(std::span<const float> weights, double factor, size_t taps, std::span<int8_t> bytes) {
    bytes_ = bytes;
    errors_.resize(weights.size());
    // Adding and taking away this number rounds to a whole one, far faster than a call does.
    constexpr double rounder = 0x1.8p52;
    for (size_t i = 0; i < weights.size(); ++i) {
      const double exact = weights[i] * factor;
      bytes[i] = static_cast<int8_t>(exact + rounder - rounder);
      errors_[i] = bytes[i] - exact;
    }
    for (size_t first = 0; taps > 1 && first < weights.size(); first += taps) balance(first, taps, 1);
    balance(0, weights.size(), taps);
  }

 private:
  double error_of(size_t first, size_t count) const {
    return std::accumulate(errors_.data() + first, errors_.data() + first + count, 0.0);
  }

  /// Moves one weight in each of the groups whose own errors lean furthest the way of the whole.
  void balance(size_t first, size_t count, size_t group) {
    const double excess = error_of(first, count);
    if (std::abs(excess) <= 0.5) return;
    const double sign = excess > 0 ? 1 : -1;
    leaning_.clear();
    for (size_t at = first; at < first + count; at += group) {
      if (const double lean = sign * error_of(at, group); lean > least_lean) leaning_.emplace_back(-lean, at);
    }
    const auto moved = std::min<ptrdiff_t>(std::ssize(leaning_), std::lround(std::abs(excess)));
    std::ranges::nth_element(leaning_, leaning_.begin() + moved);
    for (const auto& [lean, at] : std::span(leaning_).first(moved)) {
      const auto errors = std::span(errors_).subspan(at, group);
      const auto worst = std::ranges::max_element(errors, {}, [&](double error) { return sign * error; });
      *worst -= sign;
      int8_t& byte = bytes_[at + (worst - errors.begin())];
      byte = static_cast<int8_t>(byte - sign);
    }
  }

  static constexpr double least_lean = 1e-6;  ///< Less is the noise of scaling an exact weight.
  std::span<int8_t> bytes_;
  std::vector<double> errors_;
  std::vector<std::pair<double, size_t>> leaning_;
};

}  // namespace

QuantizedWeights quantized_by_channel(const Tensor& weights, bool keeps_pairs_small) {
  QuantizedWeights result{Tensor(DType::i8, weights.shape()), {}};
  const std::span<const float> all = weights.values<float>();
  const size_t length = all.size() / weights.shape()[0];
  const size_t taps = length / weights.shape()[1];
  const std::span<int8_t> bytes = result.bytes.mutable_values<int8_t>();
  FilterRounding rounding;
  for (size_t first = 0; first < all.size(); first += length) {
    double largest = 0;
    for (const double weight : all.subspan(first, length)) largest = std::max(largest, std::abs(weight));
    for (size_t pair = first; keeps_pairs_small && pair + taps < first + length; pair += 2 * taps) {
      for (size_t i = pair; i < pair + taps; ++i) largest = std::max(largest, std::abs(double{all[i]} + all[i + taps]));
    }
    const double step = result.steps.emplace_back(largest / 127.0);
    rounding.round(all.subspan(first, length), step > 0 ? 1 / step : 0, taps, bytes.subspan(first, length));
  }
  return result;
}

}  // namespace kiln
