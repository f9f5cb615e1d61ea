#include "core/tensor.h"

#include <cmath>

#include "support/failure.h"

namespace kiln {
namespace {

TEST(Half, EveryValueSurvivesARoundTrip) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    const float value = from_f16(static_cast<uint16_t>(bits));
    ASSERT_EQ(std::isnan(value), (bits & 0x7fff) > 0x7c00);
    ASSERT_TRUE(std::isnan(value) || to_f16(value) == bits) << bits;
  }
}

TEST(Half, TiesGoToEven) {
  EXPECT_EQ(from_f16(to_f16(2049)), 2048);
  EXPECT_EQ(from_f16(to_f16(2051)), 2052);
  EXPECT_EQ(from_f16(to_f16(0x1p-25F)), 0);
  EXPECT_EQ(from_f16(to_f16(65519)), largest_f16);
  EXPECT_TRUE(std::isinf(from_f16(to_f16(65520))));
}

TEST(Tensor, ACastToAnIntegerSaturates) {
  const Tensor cast = Tensor::of_reals(DType::i8, {4}, {-300, -1.9, NAN, 300});
  EXPECT_EQ(cast, Tensor::of_integers(DType::i8, {4}, {-128, -1, 0, 127}));
}

TEST(Tensor, ACopyFollowsStrides) {
  const Tensor source = Tensor::of_reals(DType::f32, {2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor target(DType::f16, {3, 2});
  copy_elements({source.strided().data, DType::f32, {3, 2}, {1, 3}}, target.strided());
  EXPECT_EQ(target, Tensor::of_reals(DType::f16, {3, 2}, {1, 4, 2, 5, 3, 6}));
}

TEST(Tensor, BytesOfTheWrongSizeAreRefused) {
  EXPECT_TRUE(testing::fails_with([] { Tensor(DType::f32, {2}, Blob::copy_of("abc")); }, {"f32[2]", "8", "3"}));
}

}  // namespace
}  // namespace kiln
