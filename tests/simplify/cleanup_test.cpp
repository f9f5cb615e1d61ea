// The driver, and the rules for constants, views and Maps.
#include <cmath>

#include "optimize/simplify.h"
#include "simplify/sample.h"
#include "support/failure.h"

namespace kiln::testing {
namespace {

Origin source(const std::string& name, int64_t position) {
  return {std::make_shared<SourceNode>(SourceNode{name, "Op", position})};
}

TEST(Driver, DropsDeadAndDuplicateNodesButNoInput) {
  Sample net;
  const Value x = net.input({2, 2});
  softmax(net.input({5}), 0);
  const auto layer = [&] { return matmul(x, net.reals({2, 2}, {1, 2, 3, 4})); };
  EXPECT_EQ(net.simplified({layer(), layer(), x}), "MatMul");
  EXPECT_EQ(net.result->inputs().size(), 2);
  EXPECT_EQ(net.result->nodes().size(), 4);
}

TEST(Driver, TellsApartConstantsThatDifferOnlyInTheMiddle) {
  Sample net;
  std::vector<double> values(1000, 1);
  const Value a = net.reals({1000}, values);
  values[500] = 2;
  net.simplified({a, net.reals({1000}, values)});
  EXPECT_EQ(net.all("Constant").size(), 2);
}

TEST(Driver, CarriesOriginsAndNames) {
  Sample net;
  const Value x = net.input({1, 2, 3, 3});
  net.graph.stamp = source("scale", 0);
  const Value scale = net.weights({4, 1, 1});
  net.graph.stamp = source("conv", 1);
  const Value conv = net.conv(x, 4);
  conv.node().names = {"raw"};
  net.graph.stamp = source("norm", 2);
  const Value y = conv * scale;
  y.node().names = {"scaled"};
  const Value same = net.graph.add(Identity{}, {y});
  same.node().names = {"alias"};
  EXPECT_EQ(net.simplified({same}), "Conv");
  const Node& node = net.all("Conv").at(0).node();
  EXPECT_EQ(describe(node.origin), "node \"conv\" (Op) and 1 more");
  EXPECT_EQ(node.names, (std::vector<std::string>{"scaled", "alias"}));
}

TEST(Driver, KeepsTheChecksOfNodesThatVanish) {
  Sample net;
  const Value x = net.input({Dim::symbol("n")});
  net.graph.stamp = source("fold", 0);
  net.simplified({reshape(reshape(x, {floor_div(x.dim(0), 3), 3}), x.shape())});
  EXPECT_EQ(net.result->nodes().size(), 1);
  EXPECT_TRUE(fails_with([&] { net.result->test_checks({{"n", 4}}); }, {"\"fold\"", "n = 4"}));
}

TEST(Driver, IsRightAfterEveryStep) {
  Sample net;
  const Value y = (net.conv(net.input({1, 2, 3, 3}), 4) + net.weights({4, 1, 1})) * net.weights({4, 1, 1}) + 1;
  const Value out = y * call(Fn::sigmoid, y);
  EXPECT_EQ(net.simplified({out}, 0), "Conv {add(x0, x1)} {mul(x0, x1)} {add(x0, x1)} {sigmoid(x0)} {mul(x0, x1)}");
  for (size_t steps = 1; steps < 20; ++steps) net.simplified({out}, steps);
  EXPECT_EQ(net.simplified({out}, 20), "Conv {silu(add(x0, x1))}");
}

TEST(Driver, CollapsesVeryLongChains) {
  Graph graph;
  Value x = graph.add(Input{"x", {DType::f32, {2, 3}}});
  for (int i = 0; i < 20000; ++i) {
    graph.stamp = source("link", i);
    x = i < 10000 ? transpose(x, {1, 0}) : call(Fn::sin, x);
  }
  graph.outputs = {{"y", x}};
  EXPECT_EQ(simplify(graph)->nodes().size(), 1 + (10000 + 46) / 47);
}

TEST(Driver, GivesTheSameForAGraphThatIsHandedOver) {
  auto graph = std::make_unique<Graph>();
  Value x = graph->add(Input{"x", {DType::f32, {1, 1, Dim::symbol("width")}}});
  for (int i = 0; i < 300; ++i) {
    graph->stamp = source("link", i);
    x = graph->add(Pool{.window = {{2}, {1}, {1}, {0}, {0}}}, {call(Fn::sin, x) + call(Fn::sin, x) * 1.0});
  }
  graph->outputs = {{"y", x}};
  const size_t checks = graph->checks.size();
  const auto lent = simplify(*graph);
  const auto handed_over = simplify(std::move(graph));
  EXPECT_EQ(handed_over->nodes().size(), 1 + 2 * 300);
  EXPECT_EQ(handed_over->text(), lent->text());
  EXPECT_GE(checks, 300);
  EXPECT_LE(handed_over->checks.size(), 2 * checks);  // However many passes there were.
}

TEST(Folding, ComputesWhatIsConstant) {
  Sample net;
  const Value table = net.graph.add(Gather{0}, {net.weights({4, 3}), net.integers({2}, {3, -4})});
  const Value ramp = cast(net.graph.add(Iota{2, 5, -2}), DType::f32);
  EXPECT_EQ(net.simplified({softmax(matmul(table, net.weights({3, 2})) + ramp, 1)}), "");
}

TEST(Folding, HasQuickPathsThatAgreeWithTheReference) {
  for (const DType dtype : {DType::f32, DType::f16}) {
    Sample net;
    net.tolerance = dtype == DType::f16 ? 1e-3 : 1e-6;
    const Value w = net.weights({70, 1, 5, 50}, dtype);
    const Value turned = transpose(w, {3, 1, 2, 0});
    EXPECT_EQ(net.simplified({w * net.weights({70, 1, 1, 1}, dtype), net.weights({5, 1}, dtype) - w,
                              turned + net.weights({5, 70}, dtype), w / net.reals({}, {3}, dtype),
                              concat({turned, net.weights({50, 1, 2, 70}, dtype)}, 2), cast(turned, DType::i8),
                              reshape(turned, {17500})}),
              "");
  }
}

TEST(Folding, LeavesBroadcastsSmall) {
  Sample net;
  EXPECT_EQ(net.simplified({broadcast_to(net.weights({3}), {20000, 3}) * 2}), "");
  EXPECT_EQ(net.all("Constant").at(0).constant()->count(), 3);
}

TEST(Folding, LeavesTransposedWeightsAsAViewOnlyForProducts) {
  Sample net;
  const Value w = net.weights({150, 120});
  net.simplified({matmul(net.input({1, 1, 120}), transpose(w, {1, 0}))});
  EXPECT_EQ(net.all("Constant").at(0).constant()->bytes().data, w.constant()->bytes().data);
  net.simplified({net.input({120, 150}) + transpose(w, {1, 0})});
  EXPECT_TRUE(net.all("Reindex").empty());
}

TEST(Folding, DoesNotRoundAnEpsilonToHalfPrecision) {
  Sample net;
  const Value x = net.input({2}, DType::f16);
  net.tolerance = 1e-3;
  net.simplified({x * call(Fn::sqrt, net.reals({2}, {0, 0}, DType::f16) + 1e-9),
                  x / call(Fn::sqrt, net.reals({2}, {0, 1}, DType::f16) + 1e-8)});
}

TEST(Folding, KeepsHalfPrecisionNumbersExact) {
  Sample net;
  const Value x = net.input({2}, DType::f16);
  EXPECT_EQ(net.simplified({x * call(Fn::sqrt, scalar(x, 1) / 8)}), "{mul(x0:f16, 0.3535533845424652:f16)}");
}

TEST(Views, ComposeAndVanish) {
  Sample net;
  const Value x = net.input({Dim::symbol("n"), 4, 6});
  net.simplified({transpose(transpose(x, {1, 2, 0}), {2, 0, 1}), reshape(reshape(x, {x.dim(0) * 24}), x.shape()),
                  slice(slice(x, 2, 5, 6, -1), 2, 5, 6, -1)});
  EXPECT_EQ(net.result->nodes().size(), 1);
  net.simplified({slice(transpose(with_rank(slice(x, 2, 1, 3, 2), 4), {3, 0, 2, 1}), 0, 2, 2, -1)});
  EXPECT_EQ(net.result->nodes().size(), 2);
}

TEST(Views, StayWhenOnlyTheShapeReturns) {
  Sample net;
  const Value x = net.input({3, 3, 3});
  net.simplified({transpose(transpose(x, {1, 2, 0}), {1, 2, 0}), slice(x, 0, 2, 3, -1),
                  broadcast_to(slice(x, 1, 0, 1), x.shape())});
  EXPECT_EQ(net.all("Reindex").size(), 3);
}

TEST(Views, ConcatLosesEmptyPartsAndNesting) {
  Sample net;
  const Value x = net.input({2, 3});
  EXPECT_EQ(net.simplified({concat({slice(x, 1, 0, 0), x}, 1)}), "");
  EXPECT_EQ(net.simplified({concat({concat({x, x}, 1), x}, 1)}), "Concat");
  EXPECT_EQ(net.simplified({concat({concat({x, x}, 1), net.input({1, 6})}, 0)}), "Concat Concat");
}

TEST(Views, ASliceOfOnePartSkipsTheConcat) {
  Sample net;
  const Value both = concat({net.input({2, Dim::symbol("n")}), net.input({2, 4})}, 1);
  const Dim second = Dim::symbol("n");
  EXPECT_EQ(net.simplified({slice(both, 1, 0, 1), slice(both, 1, second + 3, 2, -3)}), "");
  EXPECT_EQ(net.simplified({slice(both, 1, second - 1, 2)}), "Concat");
  EXPECT_EQ(net.simplified({slice(both, 1, 1, 1)}), "Concat");
}

TEST(Views, AGatherOfConsecutiveIndicesIsASlice) {
  Sample net;
  const Value x = net.input({2, 5});
  const auto gather = [&](Value data, Value indices) { return net.graph.add(Gather{1}, {data, indices}); };
  EXPECT_EQ(net.simplified({gather(x, net.integers({}, {-1})), gather(x, net.integers({2, 2}, {1, 2, 3, 4}))}), "");
  for (const Ints& indices : {Ints{-1, 0}, Ints{4, 5}, Ints{0, 2}}) {
    EXPECT_EQ(net.simplified({gather(x, net.integers({2}, indices))}), "Gather");
  }
  const Value mask = net.input({Dim::symbol("n"), 4});
  const Value rows = reshape(net.graph.add(Iota{mask.dim(0)}), {mask.dim(0), 1, 1});
  const Value flat = reshape(mask, {1, mask.dim(0) * 4});
  EXPECT_EQ(net.simplified({gather(flat, rows * 4 + net.graph.add(Iota{4}))}), "");
  EXPECT_EQ(net.outline({gather(flat, rows * 3 + net.graph.add(Iota{4}))}), "Map Gather");
}

TEST(Algebra, NeutralOperandsVanishButNotTheirShape) {
  Sample net;
  const Value x = net.input({3});
  EXPECT_EQ(net.simplified({call(Fn::neg, call(Fn::neg, (x * 1 + 0) / 1)), x * net.reals({2, 1}, {1, 1})}), "");
  EXPECT_EQ(net.simplified({scalar(x, 0) - x}), "{sub(0, x0)}");
  EXPECT_EQ(net.simplified({net.input(Tensor::of_reals(DType::f32, {2}, {NAN, 1})) * 0}), "{mul(x0, 0)}");
}

TEST(Algebra, OnlyLosslessCastsVanish) {
  Sample net;
  net.tolerance = 0;
  const Value x = net.input({8});
  const Value small = net.input({8}, DType::i16);
  const Value half = net.input({8}, DType::f16);
  const auto via = [](Value value, DType middle) { return cast(cast(value, middle), value.dtype()); };
  EXPECT_EQ(net.simplified({via(x, DType::f64), via(small, DType::f32), via(half, DType::f32)}), "");
  EXPECT_EQ(net.simplified({via(x, DType::f16), via(x, DType::i32), via(x, DType::boolean)}),
            "{f32(f16(x0))} {f32(i32(x0))} {f32(bool(x0))}");
  EXPECT_EQ(net.simplified({cast(cast(small, DType::f32), DType::i8)}), "{i8(f32(x0:i16))}");
  EXPECT_EQ(net.simplified({cast(cast(small, DType::u32), DType::i64)}), "{i64(u32(x0:i16))}");
  EXPECT_EQ(net.simplified({via(call(Fn::exp, half), DType::f32)}), "{f16(f32(exp(x0:f16)))}");
}

TEST(Maps, ADiamondBecomesOneMap) {
  Sample net;
  const Value t = net.input({4}) - net.input({4});
  EXPECT_EQ(net.simplified({call(Fn::sin, t) / (call(Fn::exp, t) + t)}),
            "{t2 = sub(x0, x1); div(sin(t2), add(exp(t2), t2))}");
}

TEST(Maps, ASharedResultIsNotComputedTwice) {
  Sample net;
  const Value t = call(Fn::exp, net.input({4}));
  EXPECT_EQ(net.simplified({t, t * 2}), "{exp(x0)} {mul(x0, 2)}");
}

TEST(Maps, ACostlySmallOperandStaysSmall) {
  Sample net;
  const Value x = net.input({2, 50});
  const Value gate = net.input({2, 1});
  EXPECT_EQ(net.simplified({x * call(Fn::sigmoid, gate)}), "{sigmoid(x0)} {mul(x0, x1)}");
  EXPECT_EQ(net.simplified({x * (gate + 1)}), "{mul(x0, add(x1, 1))}");
}

TEST(Maps, EachProductKeepsItsOwnBias) {
  Sample net;
  const auto layer = [&] { return net.conv(net.input({1, 2, 2, 2}), 3) + net.weights({3, 1, 1}); };
  const Value first = layer();
  EXPECT_EQ(net.outline({call(Fn::abs, first + layer())}), "Conv Map Conv Map");
}

TEST(Maps, HaveFewInputs) {
  Sample net;
  Value sum = net.input({2});
  for (int i = 1; i < 15; ++i) sum = sum + net.input({2});
  EXPECT_EQ(net.outline({sum}), "Map Map");
}

}  // namespace
}  // namespace kiln::testing
