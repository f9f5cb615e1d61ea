#include "compile/int8.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "runtime/scheduling.h"
#include "support/networks.h"

namespace kiln::testing {
namespace {

using Int8 = Numerics::Int8;

Histogram bell_with(float outlier) {
  std::mt19937 random(1);
  std::normal_distribution<float> bell;
  std::vector<float> values(1 << 20);
  for (float& value : values) value = bell(random);
  values.insert(values.end(), {outlier, 0, -0.F, NAN, INFINITY});
  Histogram histogram;
  histogram.add(std::span(values).first(1000));
  histogram.add(std::span(values).subspan(1000));
  return histogram;
}

TEST(Histogram, FindsTheKnownLimitsOfANormalDistribution) {
  const Histogram histogram = bell_with(-12);
  EXPECT_EQ(histogram.limit(RangeMethod::min_max, 127), 12);
  EXPECT_NEAR(histogram.limit(RangeMethod::percentile, 127), 3.89, 0.1);
  EXPECT_NEAR(histogram.limit(RangeMethod::entropy, 127), 4.4, 1);
  EXPECT_NEAR(bell_with(0).limit(RangeMethod::least_squares, 127), 3.9, 0.25);
  EXPECT_NEAR(histogram.share_lost(2), 0.683, 0.005);
}

TEST(Histogram, HasNoLimitForZeros) {
  Histogram histogram;
  EXPECT_EQ(histogram.limit(RangeMethod::entropy, 255), 0);
  histogram.add(std::vector<float>(9));
  for (int method = 0; method < range_methods; ++method)
    EXPECT_EQ(histogram.limit(static_cast<RangeMethod>(method), 255), 0);
}

/// Three convolutions take a second each in floats. The first has a layer that rounds its input.
std::vector<Int8> choices_when(const std::vector<double>& in_bytes, double rounding, double per_border = 0) {
  const Net net;
  Value x = net.input({1, 16, 8, 8});
  std::vector<Value> products;
  for (int64_t i = 0; i < 3; ++i) {
    net.graph->stamp = {std::make_shared<const SourceNode>(SourceNode{"conv", "Conv", i})};
    x = relu(products.emplace_back(net.conv(x, 16)));
  }
  net.output(x);
  choose_suitable_products(*net.graph);
  const auto time = [&](const Graph& graph) {
    LayerTimes times{runtime::schedule_for(graph, {}, "cpu"), {}};
    for (const Group& group : times.schedule.groups) {
      double seconds = group.quantizes() ? rounding : 0;
      if (std::holds_alternative<Conv>(group.op)) {
        seconds =
            group.multiplies_bytes() ? in_bytes[group.origin[0]->position] : 1 + (group.quantizes() ? per_border : 0);
      }
      times.seconds.push_back(seconds);
    }
    return times;
  };
  drop_slower_products(*net.graph, {std::vector(net.graph->nodes().size(), 1.F)}, time, {});
  std::vector<Int8> choices(products.size());
  std::ranges::transform(products, choices.begin(), [](Value product) { return product.node().numerics.int8; });
  return choices;
}

TEST(Int8, IsChosenOnlyWhereItIsFaster) {
  using enum Int8;
  EXPECT_EQ(choices_when({0.5, 0.5, 0.5}, 0.1), (std::vector{chosen, chosen, chosen}));
  EXPECT_EQ(choices_when({0.5, 1.5, 0.5}, 0.1), (std::vector{chosen, slower, chosen}));
  EXPECT_EQ(choices_when({1.02, 1.02, 1.02}, 0), (std::vector{slower, slower, slower}));
}

TEST(Int8, CountsTheConversions) {
  using enum Int8;
  EXPECT_EQ(choices_when({0.5, 0.5, 0.5}, 0.9), (std::vector{slower, chosen, chosen}));
  EXPECT_EQ(choices_when({0.5, 1.2, 0.5}, 0.1, 0.5), (std::vector{chosen, chosen, chosen}));
}

}  // namespace
}  // namespace kiln::testing
