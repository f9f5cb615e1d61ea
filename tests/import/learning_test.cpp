// What the importer measures, asks and stretches. That the results are right is tested in tests/operators.
#include <algorithm>
#include <functional>

#include "import/broadcast.h"
#include "import/control.h"
#include "import/formulas.h"
#include "import/model_writer.h"
#include "support/failure.h"

namespace kiln::testing {
namespace {

template <class T>
int64_t nodes_of_kind(const Graph& graph) {
  return std::ranges::count_if(graph.nodes(), [](const Node& node) { return std::holds_alternative<T>(node.op); });
}

std::string output_types(const Graph& graph) {
  return join(graph.outputs, " ", [](const Output& output) { return output.value.type().text(); });
}

TEST(Learning, AValueIsMeasuredOnceAndConstantsBesideItStay) {
  ModelWriter model;
  model.input("k", {"1"}, DType::i64).integers("three", {3});
  model.node("a", "Concat", {"three", "k"}, {{"axis", {0}}}).node("b", "Concat", {"k", "three"}, {{"axis", {0}}});
  model.node("twice", "Add", {"k", "k"});
  for (const std::string shape : {"a", "b", "twice"})
    model.node(shape + "0", "ConstantOfShape", {shape}).output(shape + "0");
  const auto graph = model.import();
  EXPECT_EQ(output_types(*graph), "f32[3, '?1'] f32['?1', 3] f32[2*'?1']");
  EXPECT_EQ(nodes_of_kind<Measure>(*graph), 1);
}

TEST(Learning, ArithmeticKeepsWhatIsKnownOfAList) {
  ModelWriter model;
  model.input("k", {"1"}, DType::i64).integers("three", {3}).node("list", "Concat", {"three", "k"}, {{"axis", {0}}});
  model.node("shape", "Mul", {"list", "three"}).node("y", "ConstantOfShape", {"shape"}).output("y");
  EXPECT_EQ(output_types(*model.import()), "f32[9, '?1']");
}

TEST(Learning, SlicesToTheSameEndShareOneLengthWithinTheAxis) {
  ModelWriter model;
  model.input("x", {"9"}).input("y", {"9"}).input("end", {"1"}, DType::i64).integers("start", {0});
  model.node("a", "Slice", {"x", "start", "end"}).node("b", "Slice", {"y", "start", "end"});
  const auto graph = model.node("sum", "Add", {"a", "b"}).output("sum").import();
  EXPECT_EQ(graph->outputs[0].value.dim(0).bounds(), (Interval{0, 9}));
  EXPECT_EQ(nodes_of_kind<Measure>(*graph), 1);
  EXPECT_EQ(nodes_of_kind<Gather>(*graph) + nodes_of_kind<Stretch>(*graph), 0);
}

TEST(Learning, AxesAreAskedForOnce) {
  ModelWriter model;
  model.input("x", {"2", "3"}).input("axes", {"1"}, DType::i64);
  model.node("a", "Unsqueeze", {"x", "axes"}).node("b", "Unsqueeze", {"a", "axes"}).output("b");
  const auto start = model.import();
  ASSERT_TRUE(start->question);
  EXPECT_EQ(start->question->why, "node \"a\" (Unsqueeze) needs to know the list of axes (\"axes\")");
  EXPECT_EQ(start->question->outputs.at(0).first, "b");
  EXPECT_EQ(start->outputs.at(0).value, start->inputs().at(1));

  const auto whole = model.import({.answers = {Tensor::of_integers(DType::i64, {1}, {1})}});
  EXPECT_FALSE(whole->question);
  EXPECT_EQ(output_types(*whole), "f32[2, 1, 1, 3]");
  EXPECT_TRUE(fails_with([&] { model.import({.answers = {Tensor::of_integers(DType::i64, {}, {1})}}); }, {"i64[1]"}));
}

TEST(Learning, OnlyASizeThatCanBeOneAloneIsStretched) {
  Graph graph;
  const Dim n = Dim::symbol("n");
  const Dim m = Dim::symbol("m");
  const Dim k = Dim::symbol("k");
  EXPECT_TRUE(may_be_one_alone(graph, n, m));
  EXPECT_TRUE(may_be_one_alone(graph, n - 700, 5));
  EXPECT_FALSE(may_be_one_alone(graph, min(n, 512), n));
  EXPECT_FALSE(may_be_one_alone(graph, n, min(n, 512)));
  EXPECT_FALSE(may_be_one_alone(graph, max(n, m), n));
  EXPECT_FALSE(may_be_one_alone(graph, n * 2, m));

  const Dim patches = floor_div(n, 16) * floor_div(m, 16) + 1;
  EXPECT_TRUE(may_be_one_alone(graph, patches, 197));
  for (const Dim& side : {n, m}) graph.require(Check::Relation::at_most, 16, side, "a patch must fit");
  EXPECT_FALSE(may_be_one_alone(graph, patches, 197));

  const Dim a = Dim::symbol("a");
  const Dim b = Dim::symbol("b");
  for (const Dim& size : {a, b}) graph.require(Check::Relation::equal, size, k, "they must agree");
  EXPECT_FALSE(may_be_one_alone(graph, a, b));
}

struct Bodies : ::testing::Test {
  Graph graph;
  Dim n = Dim::symbol("n");
  Value x = graph.add(Input{"x", {DType::f32, {n, 2}}});
  Foresight foresight{graph};

  const Loop& last_loop() const {
    const auto is_loop = [](const Node& node) { return std::holds_alternative<Loop>(node.op); };
    return std::get<Loop>(std::find_if(graph.nodes().rbegin(), graph.nodes().rend(), is_loop)->op);
  }
};

TEST_F(Bodies, MakeConstantsAndSizesAgainAndKeepShapes) {
  const Value weights = swap_axes(constant(graph, Tensor::of_reals(DType::f32, {2, 2}, {1, 2, 3, 4})), 0, 1);
  const Value length = size_scalar(x, n);
  const Values results = repeat(foresight, n + 1, {x}, [&](const Iteration& step) {
    const Value next = matmul(step.carried[0], step.outer(weights)) / step.outer(length) + step.outer(x);
    return Values{next, next};
  });
  EXPECT_EQ(results[0].shape(), x.shape());
  EXPECT_EQ(results[1].shape(), (Shape{n + 1, n, 2}));
  EXPECT_EQ(last_loop().body.graph->inputs().size(), 3U);  // The iteration, the carried value and x.
}

TEST_F(Bodies, WhatIsOnlyAppendedToIsNotCarried) {
  const Values results = repeat(
      foresight, 5, {x}, [&](const Iteration& step) { return Values{concat({step.carried[0], step.outer(x)}, 1)}; });
  EXPECT_EQ(results[0].shape(), (Shape{n, 12}));
  EXPECT_EQ(last_loop().carried, 0);
}

TEST_F(Bodies, NestingDoesNotDoubleTheWork) {
  constexpr int depth = 12;
  int written = 0;
  const std::function<Value(Foresight&, int)> nest = [&](Foresight& around, int level) {
    around.graph().stamp = {std::make_shared<SourceNode>(SourceNode{std::to_string(level), "Loop", level})};
    return repeat(around, 3, {around.capture(x)}, [&](const Iteration& step) {
      ++written;
      return Values{concat({level == depth ? step.outer(x) : nest(step.foresight, level + 1), step.carried[0]}, 0)};
    })[0];
  };
  EXPECT_EQ(nest(foresight, 1).dim(1), 2);
  EXPECT_LE(written, depth * depth);
}

TEST_F(Bodies, BoundsDecideABranch) {
  const Value rows = sizes_tensor(graph, {n + 1});
  const Items results = choose(foresight, equal(rows, scalar(rows, 1)), [&](Foresight& inside, bool holds) {
    return Items{holds ? insert_axes(inside.capture(x), {0}) : inside.capture(x)};
  });
  EXPECT_EQ(results.at(0).parts.at(0), x);
}

}  // namespace
}  // namespace kiln::testing
