#include "optimize/quantized_weights.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace kiln {
namespace {

constexpr int64_t drawn_filters = 40, drawn_channels = 32;

Tensor drawn_weights(int64_t taps) {
  Tensor weights(DType::f32, {drawn_filters, drawn_channels, taps});
  std::minstd_rand source(1);
  std::normal_distribution<float> normal;
  std::ranges::generate(weights.mutable_values<float>(), [&] { return normal(source); });
  return weights;
}

TEST(QuantizedWeights, ErrorsCancelInEachFilterAndChannel) {
  for (const int64_t taps : {1, 9}) {
    const Tensor weights = drawn_weights(taps);
    const auto [bytes, steps] = quantized_by_channel(weights, false);
    const int64_t length = drawn_channels * taps;
    std::vector<double> errors(weights.count());
    for (int64_t i = 0; i < weights.count(); ++i) errors[i] = bytes.real_at(i) - weights.real_at(i) / steps[i / length];
    for (const auto& [count, most] : {std::pair{int64_t{1}, 1.0}, {taps, 1.0}, {length, 0.50001}}) {
      for (auto first = errors.begin(); first != errors.end(); first += count)
        ASSERT_LT(std::abs(std::accumulate(first, first + count, 0.0)), most) << taps << " taps, in runs of " << count;
    }
    // Rounding to the nearest gives a twelfth.
    EXPECT_LT(std::inner_product(errors.begin(), errors.end(), errors.begin(), 0.0) / weights.count(), 1.25 / 12);
  }
}

TEST(QuantizedWeights, PairsStaySmallEnoughForSixteenBits) {
  constexpr int64_t taps = 9;
  const Tensor bytes = quantized_by_channel(drawn_weights(taps), true).bytes;
  for (int64_t i = 0; i < bytes.count(); ++i) {
    if (i / taps % 2 != 0) continue;
    ASSERT_LE(std::abs(bytes.integer_at(i) + bytes.integer_at(i + taps)), 128);
  }
}

TEST(QuantizedWeights, WholeStepsAreKept) {
  const Tensor weights = Tensor::of_reals(DType::f32, {2, 2, 2}, {127, -127, 0, 5, 0, 0, 0, 0});
  EXPECT_EQ(quantized_by_channel(weights, false).bytes, weights.converted(DType::i8));
}

}  // namespace
}  // namespace kiln
