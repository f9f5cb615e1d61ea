#include "optimize/lower.h"

#include <algorithm>

#include "support/networks.h"
#include "support/simulated_device.h"

namespace kiln::testing {
namespace {

const Dim batch = Dim::symbol("batch");
const PlanOptions channels_last{.channels_last_io = true};
const PlanOptions fp16{.precision = Precision::fp16};

class Lowering : public ::testing::Test, public Net {
 protected:
  /// Lowers, and holds the schedule's results and its numbers of groups and copies to what is expected.
  Schedule expect(size_t groups, int copies, PlanOptions options = {}) {
    Schedule schedule = lower(*graph, {options.precision, options.half_io, options.channels_last_io});
    SCOPED_TRACE(describe(schedule));
    EXPECT_EQ(schedule.groups.size(), groups);
    EXPECT_EQ(std::ranges::count_if(schedule.groups, is_copy), copies);
    options.effort = 0;
    runtime::Context context(engine_for(*this, std::make_shared<SimulatedDevice>(), options));
    for (const int64_t size : {1, 3}) {
      EXPECT_TRUE(runs_right(context, *this, {{"batch", size}, {"side", size + 2}}, options));
    }
    return schedule;
  }

  Value sum(Value x, int64_t axis) { return reduce(Reduce::Kind::sum, x, {axis}); }
};

TEST_F(Lowering, AResidualBlockIsTwoConvolutions) {
  const Value x = relu(bias(conv(input({batch, 3, 5, 4}), 8, 3)));
  output(relu(bias(conv(x, 8, 3)) + x));
  expect(2, 0, channels_last);
  const Schedule schedule = expect(3, 1);  // A convolution cannot write planes, so a copy does.
  EXPECT_EQ(schedule.groups[0].operands[0].buffer, schedule.inputs[0].buffer);
  EXPECT_EQ(schedule.groups[1].output.strides, (Shape{160, 1, 32, 8}));
}

TEST_F(Lowering, ConvolutionsShareTheCopyOfAWideInput) {
  const Value x = input({batch, 8, 3, 3});
  output(reduce(Reduce::Kind::mean, conv(x, 8) + conv(x, 8, 3), {2, 3}));
  const Schedule schedule = expect(4, 1, fp16);
  EXPECT_EQ(schedule.groups[0].output.dtype, DType::f16);
  EXPECT_EQ(schedule.groups[2].extras.size(), 1);  // The later one adds.
}

TEST_F(Lowering, AMapJoinsAProductRatherThanALaterGroup) {
  const Value x = input({batch, 4});
  const Value projected = matmul(x, weights({4, 4}));
  output(graph->add(Softmax{1}, {x}) + projected);
  EXPECT_TRUE(std::holds_alternative<MatMul>(expect(2, 0).groups[1].op));
}

TEST_F(Lowering, AValueWithTwoUsersIsStored) {
  const Value x = matmul(input({batch, 4}), weights({4, 4}));
  output(relu(x));
  output(x * x);
  expect(3, 0);
}

TEST_F(Lowering, AMapFusesThroughReshapesAndTransposes) {
  const Value patches = bias(conv(input({batch, 3, 2, 3}), 8));
  output(transpose(reshape(patches, {batch, 8, 6}), {0, 2, 1}) + weights({1, 6, 8}));
  expect(1, 0);
}

TEST_F(Lowering, AMapOfASliceOrABroadcastStaysApart) {
  const Value x = input({batch, 4});
  output(relu(slice(matmul(x, weights({4, 4})), 1, 3, 2, -2)));
  output(sum(x, 1) + x);
  expect(4, 0);
}

TEST_F(Lowering, ALongChainOfMapsIsCutIntoShortEpilogues) {
  Value x = input({batch, 4});
  for (int i = 0; i < 500; ++i) x = apply(Fn::sin, {x});
  output(x);
  for (const Group& group : expect(4, 0).groups) EXPECT_LE(group.epilogue.steps().size(), 128);
}

TEST_F(Lowering, ALongChainOfConcatsMovesEachPartOnlySoOften) {
  const Value x = input({1, 2});
  Value all = relu(x);
  for (int i = 0; i < 300; ++i) all = concat({all, relu(x)}, 0);
  output(all);
  const Schedule schedule = lower(*graph, {});
  const auto copies = std::ranges::count_if(schedule.groups, is_copy);
  EXPECT_GE(copies, 1);
  EXPECT_LE(copies, 3);
  expect(301 + copies, static_cast<int>(copies));
}

TEST_F(Lowering, AttentionNeedsNoCopies) {
  const Dim side = Dim::symbol("side");
  const Value all = matmul(input({batch, side, 8}), weights({8, 24}, 0.5)) + weights({24});
  const Value heads = transpose(reshape(all, {batch, side, 3, 2, 4}), {2, 0, 3, 1, 4});
  const auto part = [&](int i) { return reshape(slice(heads, 0, i, 1), {batch, 2, side, 4}); };
  const Value mixed = graph->add(Attention{0.5}, {part(0), part(1), part(2), input({batch, 1, 1, side})});
  output(matmul(reshape(transpose(mixed, {0, 2, 1, 3}), {batch, side, 8}), weights({8, 8})));
  expect(3, 0);
  expect(4, 1, fp16);  // The input is converted.
}

TEST_F(Lowering, ProducersWriteIntoNestedConcats) {
  const Dim side = Dim::symbol("side");
  const Value x = conv(input({batch, 3, side, side}), 8);
  const Value pooled = graph->add(Pool{Pool::Kind::max, {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}}, {x});
  output(conv(concat({concat({x, pooled}, 1), relu(conv(pooled, 8))}, 1), 8));
  expect(4, 0, channels_last);
}

TEST_F(Lowering, AConcatCopiesInputsConstantsAndRepeats) {
  const Value x = input({2, 4});
  const Value y = relu(x);
  output(concat({x, y, weights({2, 4}), y}, 0));
  expect(4, 3);
}

TEST_F(Lowering, TheHalvesOfASplitStayWhereTheyAre) {
  const Value x = conv(input({batch, 3, 3, 3}), 16);
  const Value second = slice(x, 1, 8, 8);
  output(conv(concat({slice(x, 1, 0, 8), second, conv(second, 8, 3) + second}, 1), 8));
  expect(3, 0, channels_last);
}

TEST_F(Lowering, ABranchTakesThePlaceOfTheHalfThatItCameFrom) {
  const Value x = conv(input({batch, 3, 3, 3}), 16);
  output(conv(concat({slice(x, 1, 0, 8), conv(conv(slice(x, 1, 8, 8), 8), 8, 3)}, 1), 8));
  expect(4, 0, channels_last);
}

TEST_F(Lowering, ButNotWhileThatHalfIsStillRead) {
  const Value x = conv(input({batch, 3, 3, 3}), 16);
  output(conv(concat({slice(x, 1, 0, 8), conv(slice(x, 1, 8, 8), 8, 3)}, 1), 8));
  expect(4, 1, channels_last);
}

TEST_F(Lowering, FlatteningChannelsLastTakesACopy) {
  output(matmul(reshape(conv(input({batch, 3, 2, 2}), 8), {batch, 32}), weights({32, 5})));
  expect(3, 1);
}

TEST_F(Lowering, InputsConstantsAndSizesCanBeOutputs) {
  const Value x = input({batch, 2});
  output(x);
  output(weights({3}));
  output(graph->add(Sizes{{batch, 2}, {2}, DType::i32}));
  output(slice(x, 1, 0, 0));
  expect(4, 2);
}

TEST_F(Lowering, ASliceOfAConstantThatFollowsASizeIsNotPacked) {
  const Dim side = Dim::symbol("side", {1, 6});
  output(matmul(input({2, side}), slice(weights({6, 3}), 0, 0, side)));
  EXPECT_FALSE(expect(1, 0).groups[0].operands[1].constant);
}

TEST_F(Lowering, HalfPrecisionHalvesWeightsButNotBiasesAndSharesTheTensors) {
  const Value x = conv(input({batch, 3, 2, 2}), 8);
  output(conv(bias(x), 8));
  const Schedule schedule = expect(2, 0, {.precision = Precision::fp16, .channels_last_io = true});
  const Group& first = schedule.groups[0];
  EXPECT_EQ(first.operands[0].dtype, DType::f32);
  EXPECT_EQ(first.operands[1].dtype, DType::f16);
  EXPECT_EQ(first.extras[0].dtype, DType::f32);
  EXPECT_EQ(first.output.dtype, DType::f16);
  EXPECT_EQ(schedule.groups[1].output.dtype, DType::f32);
  EXPECT_EQ(schedule.buffers[first.operands[1].buffer].constant.bytes().data, x.input(1).constant()->bytes().data);
}

TEST_F(Lowering, SquaresAndSumsStayWideUntilTheyNormalise) {
  const Value x = input({2, 256}) * 400;
  const Value squares = sum(x * x, 1);
  output(graph->add(Softmax{1}, {x / apply(Fn::sqrt, {squares + 1e-12})}));
  std::vector<DType> stored;
  for (const Group& group : expect(5, 0, fp16).groups) stored.push_back(group.output.dtype);
  EXPECT_EQ(stored, (std::vector{DType::f16, DType::f32, DType::f32, DType::f16, DType::f32}));
}

TEST_F(Lowering, AHugeMaskStaysWideUntilTheSoftmax) {
  const Value masked = input({2, 4}) + relu(input({2, 4})) * -1e12;
  output(sum(graph->add(Softmax{1}, {masked}), 0));
  const Schedule schedule = expect(3, 0, fp16);
  EXPECT_EQ(schedule.groups[0].output.dtype, DType::f32);
  EXPECT_EQ(schedule.groups[1].output.dtype, DType::f16);
}

TEST_F(Lowering, WeightsOutsideTheRangeOfHalfAreMultipliedWide) {
  output(matmul(matmul(input({2, 4}), weights({4, 4}, 1e-9)), weights({4, 4}, 1e9)));
  for (const Buffer& buffer : expect(2, 0, fp16).buffers) EXPECT_EQ(buffer.dtype, DType::f32);
}

TEST_F(Lowering, ATinyTokenAmongOrdinaryOnesWidensNothing) {
  output(matmul(concat({weights({1, 4}, 1e-6), relu(input({2, 4}))}, 0) + weights({3, 4}, 1e-6), weights({4, 4})));
  EXPECT_EQ(expect(4, 1, fp16).groups.back().operands[0].dtype, DType::f16);
  EXPECT_EQ(expect(4, 1, {.precision = Precision::bf16}).groups.back().operands[0].dtype, DType::bf16);
}

}  // namespace
}  // namespace kiln::testing
