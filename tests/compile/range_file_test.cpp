#include "compile/range_file.h"

#include <gtest/gtest.h>

#include <cstdio>
#include <random>
#include <string>

#include "support/networks.h"

namespace kiln::testing {
namespace {

TEST(RangeFile, KeepsTheOperandOfAnIntegerResultInFp32) {
  const Net net;
  const Value operand = relu(net.input({4}));
  const Value whole = cast(operand, DType::i32);
  net.output(whole);
  Numerics &floats = operand.node().numerics, &integers = whole.node().numerics;
  floats = {.keep = Numerics::Keep::operand, .least = 0, .greatest = 3};
  integers.keep = Numerics::Keep::tolerance;
  const std::string path = ::testing::TempDir() + "kiln-ranges-" + std::to_string(std::random_device()());
  save_ranges(path, *net.graph, {});

  floats = integers = Numerics();
  Quantization how;
  load_ranges(path, *net.graph, how, {});
  std::remove(path.c_str());
  EXPECT_EQ(integers.keep, Numerics::Keep::tolerance);
  EXPECT_FALSE(integers.measured());
  EXPECT_EQ(floats.keep, Numerics::Keep::operand);
  EXPECT_EQ(floats.greatest, 3);
}

}  // namespace
}  // namespace kiln::testing
