#include "core/dim.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "support/failure.h"

namespace kiln {
namespace {

const Dim height = Dim::symbol("height");
const Dim width = Dim::symbol("width");

TEST(Dim, EqualExpressionsHaveOneForm) {
  EXPECT_EQ((height + 1) * (width + 2), height * width + width + height * 2 + 2);
  EXPECT_EQ(floor_div(height * 6 + 4, 2), height * 3 + 2);
  EXPECT_EQ(ceil_div(ceil_div(height, 2), 2), ceil_div(height, 4));
  EXPECT_EQ(floor_div((height + 1) * (width + 2) * 12, height * 3 + 3), width * 4 + 8);
  EXPECT_NE(floor_div(height, 2) * 2, height);
}

TEST(Dim, BoundsSettleMinAndMax) {
  EXPECT_EQ(min(height, INT64_MAX), height);
  EXPECT_EQ(max(height, INT64_MIN), height);
  EXPECT_EQ(max(height + 1, height), height + 1);
  EXPECT_EQ(min(Dim::symbol("length", {1, 128}), 512).text(), "length");
  EXPECT_EQ(min(height, 512).text(), "min(512, height)");
}

TEST(Dim, ANameCannotPassForAnExpression) { EXPECT_NE(Dim::symbol("floor(height/2)"), floor_div(height, 2)); }

TEST(Dim, BadArithmeticIsRefused) {
  EXPECT_TRUE(testing::fails_with([] { Dim(INT64_MAX) * 2; }, {"64 bits"}));
  EXPECT_TRUE(testing::fails_with([] { floor_div(height, 0); }, {"zero"}));
  EXPECT_TRUE(testing::fails_with([] { height.evaluate({}); }, {"height"}));
}

TEST(Dim, RandomExpressionsAgreeWithPlainArithmetic) {
  std::mt19937 random(1);
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  for (int trial = 0; trial < 2000; ++trial) {
    const Bindings sizes{{"height", 1 + below(12)}, {"width", 1 + below(12)}};
    const int64_t number = below(13) - 4;
    std::vector<std::pair<Dim, int64_t>> pool{
        {height, sizes.at("height")}, {width, sizes.at("width")}, {number, number}};
    for (int step = 0; step < 4; ++step) {
      const auto [a, x] = pool[below(std::ssize(pool))];
      const auto [b, y] = pool[below(std::ssize(pool))];
      switch (below(y == 0 ? 5 : 8)) {
        case 0: pool.emplace_back(a + b, x + y); break;
        case 1: pool.emplace_back(a - b, x - y); break;
        case 2: pool.emplace_back(a * b, x * y); break;
        case 3: pool.emplace_back(min(a, b), std::min(x, y)); break;
        case 4: pool.emplace_back(max(a, b), std::max(x, y)); break;
        default: pool.emplace_back(floor_div(a, b), std::floor(static_cast<long double>(x) / y));
      }
      const auto& [dim, want] = pool.back();
      ASSERT_EQ(dim.evaluate(sizes), want) << dim.text();
      ASSERT_LE(dim.bounds().least, want) << dim.text();
      ASSERT_GE(dim.bounds().greatest, want) << dim.text();
    }
  }
}

}  // namespace
}  // namespace kiln
