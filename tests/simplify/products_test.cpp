// The rules that change convolutions and matrix products.
#include "simplify/sample.h"

namespace kiln::testing {
namespace {

Value batch_norm(Sample& net, Value x) {
  const Ints shape{x.dim(1).value(), 1, 1};
  return (x - net.weights(shape, x.dtype())) * net.weights(shape, x.dtype()) + net.weights(shape, x.dtype());
}

Value average(Value x, int64_t size, int64_t padding = 0, Pool::Kind kind = Pool::Kind::mean) {
  return x.graph().add(Pool{kind, square_window(size, size, padding)}, {x});
}

TEST(ScaleAfter, JoinsTheWeightsOfEveryProduct) {
  Sample net;
  const Value x = net.input({Dim::symbol("n"), 4, 3, 3});
  const Value biased = net.conv(x, 6, 3, 1, 2) + net.weights({6, 1, 1});
  EXPECT_EQ(net.simplified({batch_norm(net, biased)}), "Conv {add(x0, x1)}");
  for (const int64_t groups : {1, 2}) {
    const Value up = net.graph.add(ConvTranspose{square_window(2, 2), groups}, {x, net.weights({4, 3, 2, 2})});
    EXPECT_EQ(net.simplified({batch_norm(net, up)}), "ConvTranspose {add(x0, x1)}");
  }
  const Value product = matmul(x, transpose(net.weights({5, 3}), {1, 0}));
  EXPECT_EQ(net.simplified({(net.weights({5}) - product) / 3 + 1}), "MatMul {add(x0, x1)}");
}

TEST(ScaleAfter, LeavesSharedWeightsAndResultsAlone) {
  Sample net;
  const Value first = net.conv(net.input({1, 2, 3, 3}), 3);
  const Value second = net.graph.add(first.node().op, {net.input({1, 2, 3, 3}), first.input(1)});
  EXPECT_EQ(net.simplified({first * 2, second * net.weights({3, 1, 1}), first.input(1)}), "Conv Conv");
  EXPECT_EQ(net.simplified({first, first * 2}), "Conv {mul(x0, 2)}");
}

TEST(ScaleAfter, NeedsAFiniteScaleForEachChannel) {
  Sample net;
  const Value y = net.conv(net.input({1, 2, 3, 3}), 3);
  EXPECT_EQ(net.outline({y * net.weights({3})}), "Conv Map");
  EXPECT_EQ(net.outline({y / net.reals({3, 1, 1}, {1, 0, 2})}), "Conv Map");
  EXPECT_EQ(net.outline({net.weights({3, 1, 1}) / y}), "Conv Map");
  EXPECT_EQ(net.outline({average(y * net.reals({3, 1, 1}, {-1, 0, 2}), 3, 0, Pool::Kind::max)}), "Conv Pool");
}

TEST(ScaleAfter, KeepsHalfPrecisionWeightsFinite) {
  Sample net;
  net.tolerance = 2e-3;
  const Value x = net.input(Tensor::of_reals(DType::f16, {1, 2}, {1e-3, 2e-3}));
  const Value y = matmul(x, net.reals({2, 2}, {300, 1, 2, 3}, DType::f16));
  EXPECT_EQ(net.outline({y * 3}), "MatMul");
  EXPECT_EQ(net.outline({y * 1000}), "MatMul Map");
}

TEST(ScaleBefore, JoinsAnUnpaddedConvolution) {
  Sample net;
  const Value x = net.input({2, 4, 4, 4});
  for (const int64_t groups : {1, 2, 4}) {
    const Value y = net.conv(batch_norm(net, x), 8, 3, 0, groups) + net.weights({8, 1, 1});
    EXPECT_EQ(net.simplified({y}), "Conv {add(x0, x1)}");
  }
  EXPECT_EQ(net.outline({net.conv(batch_norm(net, x), 8, 3, 1)}), "Map Conv");
  EXPECT_EQ(net.outline({net.conv(x * net.weights({4, 1, 1}), 8, 3, 1)}), "Conv");
}

TEST(ScaleBefore, TakesTheAffineOfANorm) {
  Sample net;
  const Value x = net.input({2, 4, 4, 4});
  const Value normed = net.graph.add(Norm{{3}, 1e-5}, {x}) * net.weights({4}) + net.weights({4});
  EXPECT_EQ(net.outline({matmul(normed, net.weights({4, 5}))}), "Norm MatMul Map");
  EXPECT_EQ(net.outline({net.conv(transpose(normed, {0, 3, 1, 2}), 5)}), "Norm Conv Map");
  EXPECT_EQ(net.outline({net.conv(transpose(normed, {0, 2, 1, 3}), 5)}), "Norm Map Conv");
  EXPECT_EQ(net.outline({matmul(normed, net.weights({4, 5})), normed}), "Norm Map MatMul");
}

TEST(ScaleBefore, StaysWhereItBringsValuesIntoRange) {
  Sample net;
  const Value x = net.input({2, 4});
  EXPECT_EQ(net.outline({matmul(x - 1000, net.weights({4, 5}))}), "Map MatMul");
  EXPECT_EQ(net.outline({matmul(x * 1e-6, net.weights({4, 5}))}), "Map MatMul");
}

TEST(Padding, JoinsAConvolutionOnlyIfItIsZero) {
  Sample net;
  const Value x = net.input({Dim::symbol("n"), 2, 3, 3});
  const auto padded = [&](double filler) {
    const auto margin = [&](int64_t rows, int64_t columns) {
      return broadcast_to(scalar(x, filler), {x.dim(0), 2, rows, columns});
    };
    return concat({concat({margin(1, 3), x, margin(2, 3)}, 2), margin(6, 1)}, 3);
  };
  EXPECT_EQ(net.outline({net.conv(padded(0), 2, 3, 1)}), "Conv");
  EXPECT_EQ(net.outline({net.conv(padded(1), 2, 3, 1)}), "Concat Concat Conv");
  EXPECT_EQ(net.outline({average(padded(0), 2, 0, Pool::Kind::max)}), "Concat Concat Pool");
}

TEST(Padding, JoinsAMaxPoolOnlyIfItCannotWin) {
  Sample net;
  const Value x = apply(Fn::max, {net.input({2, 2, 4, 4}), net.reals({}, {0})});
  const auto pooled = [&](int64_t rows) {
    const Value zero = scalar(x, 0);
    const Value tall = concat({broadcast_to(zero, {2, 2, rows, 4}), x}, 2);
    return average(concat({tall, broadcast_to(zero, {2, 2, 4 + rows, 1})}, 3), 2, 0, Pool::Kind::max);
  };
  EXPECT_EQ(net.outline({pooled(1)}), "Map Pool");
  EXPECT_EQ(net.outline({pooled(2)}), "Map Concat Concat Pool");
}

TEST(Pooling, OverTheWholeMapIsAMean) {
  Sample net;
  EXPECT_EQ(net.outline({average(net.input({1, 2, 3, 3}), 3)}), "Reduce");
  EXPECT_EQ(net.outline({average(net.input({1, 2, 4, 4}), 3)}), "Pool");
  EXPECT_EQ(net.outline({average(net.input({1, 2, 3, 3}), 3, 1)}), "Pool");
}

TEST(Pooling, GoesBeforeAPointwiseConvolution) {
  Sample net;
  const Value x = net.input({1, 2, 4, 4});
  const Value y = net.conv(x, 3) + net.weights({3, 1, 1});
  EXPECT_EQ(net.outline({average(y, 2)}), "Pool Conv Map");
  EXPECT_EQ(net.outline({mean(y, {2, 3})}), "Reduce Conv Map");
  EXPECT_EQ(net.outline({mean(y, {1})}), "Conv Map Reduce");
  EXPECT_EQ(net.outline({average(y, 2, 1, Pool::Kind::mean_with_padding)}), "Conv Map Pool");
  EXPECT_EQ(net.outline({average(y, 2, 0, Pool::Kind::max)}), "Conv Map Pool");
  EXPECT_EQ(net.outline({average(net.conv(x, 3, 3), 2)}), "Conv Reduce");
}

TEST(Siblings, ShareOneProduct) {
  Sample net;
  const Value x = net.input({Dim::symbol("n"), 2, 3, 5});
  const auto dense = [&](int64_t width) { return matmul(x, net.weights({5, width})) + net.weights({width}); };
  EXPECT_EQ(net.outline({softmax(dense(8), 3), softmax(dense(16), 3), softmax(dense(8), 3)}),
            "MatMul Map Softmax Softmax Softmax");
  EXPECT_EQ(net.outline({softmax(net.conv(x, 8), 1), softmax(net.conv(x, 8), 1)}), "Conv Softmax Softmax");
}

TEST(Siblings, StayApartIfTheyEndDifferently) {
  Sample net;
  const Value x = net.input({3, 5});
  const auto dense = [&] { return matmul(x, net.weights({5, 8})) + net.weights({8}); };
  net.simplified(
      {softmax(dense(), 1), softmax(call(Fn::abs, dense()), 1), dense(), softmax(dense() + net.input({3, 8}), 1)});
  EXPECT_EQ(net.all("MatMul").size(), 4);
}

}  // namespace
}  // namespace kiln::testing
