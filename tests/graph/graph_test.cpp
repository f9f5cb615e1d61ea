#include "graph/builder.h"
#include "support/failure.h"

namespace kiln {
namespace {

using testing::fails_with;

TEST(Graph, ShapesFollowOpenDimensions) {
  Graph graph;
  const Dim height = Dim::symbol("height");
  const Value x = graph.add(Input{"x", {DType::f32, {1, 3, height}}});
  const Value weights = constant(graph, Tensor::of_reals(DType::f32, {1, 3, 3}, std::vector<double>(9)));
  EXPECT_EQ(graph.add(Conv{{{3}, {2}, {1}, {1}, {1}}}, {x, weights}).shape(), (Shape{1, 1, ceil_div(height, 2)}));
  EXPECT_TRUE(graph.checks.empty());
}

TEST(Graph, WhatCannotBeProvedIsCheckedLater) {
  Graph graph;
  const Value x = graph.add(Input{"x", {DType::f32, {Dim::symbol("height")}}});
  graph.stamp = {std::make_shared<SourceNode>(SourceNode{"fold", "Reshape", 0})};
  reshape(x, {floor_div(x.dim(0), 32), 32});
  graph.test_checks({{"height", 608}});
  EXPECT_TRUE(fails_with([&] { graph.test_checks({{"height", 620}}); }, {"\"fold\"", "height = 620", "height = 608"}));
}

TEST(Graph, AShapeErrorListsTheInputs) {
  Graph graph;
  const Value a = graph.add(Input{"a", {DType::f32, {2, 3}}});
  const Value b = graph.add(Input{"b", {DType::f32, {2, 4}}});
  EXPECT_TRUE(fails_with([&] { a + b; }, {"axis 1", "\"a\" is f32[2, 3]", "\"b\" is f32[2, 4]"}));
}

TEST(Expr, InliningSharesEqualSteps) {
  Expr square;
  const int x = square.input(0, DType::f32);
  square.apply(Fn::mul, x, x);
  Expr sum;
  const int y = sum.input(1, DType::f32);
  const int total = sum.apply(Fn::add, sum.inline_call(square, {y}), sum.inline_call(square, {y}));
  EXPECT_EQ(sum.rooted_at(total).text(), "t1 = mul(x1, x1); add(t1, t1)");
}

}  // namespace
}  // namespace kiln
