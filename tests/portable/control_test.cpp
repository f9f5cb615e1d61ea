// Control nodes in the reference, in `simplify` and in plans.
#include <algorithm>

#include "compile/round_weights.h"
#include "graph/builder.h"
#include "optimize/simplify.h"
#include "plan/plan.h"
#include "plan/rules.h"
#include "reference/reference.h"
#include "support/failure.h"

namespace kiln {
namespace {

using testing::fails_with;
using Feed = std::map<std::string, Tensor>;

Dim open_size(const std::string& name) { return Dim::symbol(name, {0, 100}); }
Tensor floats(const Ints& shape, const std::vector<double>& values) {
  return Tensor::of_reals(DType::f32, shape, values);
}
Tensor whole(int64_t value, DType dtype = DType::i64) { return Tensor::of_integers(dtype, {}, {value}); }

Value measured(Value number, const Dim& symbol) {
  return number.graph().add(Measure{{symbol}, {1}}, {reshape(number, {1})});
}

size_t nodes_named(const Graph& graph, std::string_view op) {
  return std::ranges::count_if(graph.nodes(), [&](const Node& node) { return name_of(node.op) == op; });
}

const Node& first_named(const Graph& graph, std::string_view op) {
  return *std::ranges::find_if(graph.nodes(), [&](const Node& node) { return name_of(node.op) == op; });
}

std::string stored_bytes(const std::shared_ptr<const Graph>& graph) {
  std::string bytes;
  write_plan({graph}, [&](std::string_view piece) { bytes += piece; });
  return bytes;
}

std::shared_ptr<const Graph> reread(const std::shared_ptr<const Graph>& graph) {
  return read_plan(Blob::copy_of(stored_bytes(graph)), "net.plan").graph;
}

/// As it is, simplified, and then through a plan.
void expect_outputs(const Graph& graph, const Feed& inputs, const std::vector<Tensor>& expected) {
  EXPECT_EQ(reference::run(graph, inputs), expected);
  const std::shared_ptr<const Graph> simple = simplify(graph);
  EXPECT_EQ(reference::run(*simple, inputs), expected);
  EXPECT_EQ(reference::run(*reread(simple), inputs), expected);
  EXPECT_EQ(reread(simple)->text(), simple->text());
  EXPECT_TRUE(stored_bytes(reread(simple)) == stored_bytes(simple));
}

/// The first n of four numbers. Only the slice's size leads to the Measure.
std::shared_ptr<Graph> prefix() {
  auto graph = std::make_shared<Graph>();
  const Value x = graph->add(Input{"x", {DType::f32, {4}}});
  const Value n = graph->add(Input{"n", {DType::i64, {}}});
  graph->stamp = {std::make_shared<SourceNode>(SourceNode{"cut", "Slice", 0})};
  measured(n + 0, open_size("?1"));
  graph->require(Check::Relation::at_most, open_size("?1"), 4, "the slice must fit");
  graph->outputs = {{"y", slice(x, 0, 0, open_size("?1"))}};
  return graph;
}

/// Doubles a vector's length n times, or until it has 4 elements, and stacks its length and its sum.
std::shared_ptr<Graph> doubling() {
  auto body = std::make_shared<Graph>();
  body->add(Input{"i", {DType::i64, {}}});
  const Value list = body->add(Input{"list", {DType::f32, {open_size("?1")}}});
  body->add(Input{"idle", {DType::f32, {1}}});
  const Value step = body->add(Input{"step", {DType::f32, {1}}});
  const Value length = body->add(Sizes{{open_size("?1")}, {}});
  body->outputs = {{"more", apply(Fn::less, {length, scalar(length, 2)})},
                   {"list", concat({list, (list + step) * 1}, 0)},
                   {"length", length},
                   {"sum", reduce(Reduce::Kind::sum, list, {0})}};

  auto graph = std::make_shared<Graph>();
  const Value x = graph->add(Input{"x", {DType::f32, {1}}});
  const Value n = graph->add(Input{"n", {DType::i64, {}}});
  const Value loop = graph->add(Loop{{body}, 1}, {n, constant(*graph, whole(1, DType::boolean)), x, x * 7, x});
  const Value last = graph->add(Result{0, {DType::f32, {open_size("?2")}}, {0}}, {loop});
  graph->add(Result{1, {DType::i64, {open_size("?3")}}, {0}}, {loop});
  const Value sums = graph->add(Result{2, {DType::f32, {open_size("?4"), open_size("?5")}}, {0, 1}}, {loop});
  graph->outputs = {{"list", last}, {"sums", sums}};
  return graph;
}

/// `depth` Ifs within each other, around a sum with the same weights as in every other branch.
std::shared_ptr<Graph> nested(int depth, const Tensor& weights) {
  auto graph = std::make_shared<Graph>();
  const Value c = graph->add(Input{"c", {DType::boolean, {}}});
  const Value x = graph->add(Input{"x", weights.type()});
  Value y = x + constant(*graph, weights);
  if (depth > 0) {
    const Value branch = graph->add(If{{nested(depth - 1, weights)}, {nested(0, weights)}}, {c, c, y});
    y = graph->add(Result{0, y.type()}, {branch});
  }
  graph->outputs = {{"y", y}};
  return graph;
}

TEST(Control, AMeasureLivesAsLongAsItsSymbol) {
  const Tensor x = floats({4}, {1, 2, 3, 4});
  const auto graph = prefix();
  expect_outputs(*graph, {{"x", x}, {"n", whole(3)}}, {floats({3}, {1, 2, 3})});
  expect_outputs(*graph, {{"x", x}, {"n", whole(0)}}, {floats({0}, {})});
  graph->outputs[0].value = graph->inputs()[0];
  const auto simple = simplify(*graph);
  EXPECT_EQ(simple->nodes().size(), 2);
  EXPECT_TRUE(simple->checks.empty());
}

TEST(Control, AMeasuredSizeIsChecked) {
  const auto graph = reread(simplify(*prefix()));
  const auto run_with = [&](int64_t n) { reference::run(*graph, {{"x", floats({4}, {1, 2, 3, 4})}, {"n", whole(n)}}); };
  EXPECT_TRUE(fails_with([&] { run_with(5); }, {"cut", "the slice must fit", "5 is more than 4"}));
  EXPECT_TRUE(fails_with([&] { run_with(-1); }, {"cut", "-1", "from 0 to 100"}));
}

TEST(Control, ALoopEndsAtItsLimitOrItsCondition) {
  const auto feed = [](int64_t n) { return Feed{{"x", floats({1}, {1})}, {"n", whole(n)}}; };
  expect_outputs(*doubling(), feed(0), {floats({1}, {1}), floats({0, 0}, {})});
  expect_outputs(*doubling(), feed(1), {floats({2}, {1, 2}), floats({1, 1}, {1})});
  expect_outputs(*doubling(), feed(9), {floats({4}, {1, 2, 2, 3}), floats({2, 1}, {1, 3})});
}

TEST(Control, BodiesAreSimplifiedAndLoseWhatIsUnused) {
  const auto simple = simplify(*doubling());
  EXPECT_EQ(nodes_named(*simple, "Map"), 0);
  EXPECT_EQ(nodes_named(*simple, "Result"), 2);
  const Graph& body = *bodies_of(first_named(*simple, "Loop").op)[0];
  EXPECT_EQ(body.inputs().size(), 3);
  EXPECT_EQ(body.outputs.size(), 3);
  EXPECT_EQ(nodes_named(body, "Map"), 2);
}

TEST(Control, SeedsAreNeitherFoldedNorMerged) {
  Graph graph;
  graph.outputs = {{"a", graph.add(Seed{})}, {"b", graph.add(Seed{})}};
  const auto simple = reread(simplify(graph));
  const std::vector<Tensor> first = reference::run(*simple, {});
  EXPECT_NE(first[0], first[1]);
  EXPECT_NE(first[0], reference::run(*simple, {})[0]);
}

TEST(Control, SiblingsOnBothSidesOfAMeasureAreJoined) {
  Graph graph;
  const Value x = graph.add(Input{"x", {DType::f32, {2, 1}}});
  const Value n = graph.add(Input{"n", {DType::i64, {}}});
  const auto times = [&](double weight) { return matmul(x, constant(graph, floats({1, 8}, std::vector(8, weight)))); };
  const Value before = reduce(Reduce::Kind::sum, times(1), {1});
  measured(n, open_size("?1"));
  graph.outputs = {{"a", before}, {"b", reduce(Reduce::Kind::sum, slice(times(2), 1, 0, open_size("?1")), {1})}};
  expect_outputs(graph, {{"x", floats({2, 1}, {1, 2})}, {"n", whole(3)}},
                 {floats({2, 1}, {8, 16}), floats({2, 1}, {6, 12})});
  EXPECT_EQ(nodes_named(*simplify(graph), "MatMul"), 1);
}

TEST(Control, AStretchStaysUnlessItDoesNothing) {
  Graph graph;
  const Value x = graph.add(Input{"x", {DType::f32, {Dim::symbol("n")}}});
  graph.outputs = {{"y", graph.add(Stretch{{2}}, {graph.add(Stretch{x.shape()}, {x})}) + 1}};
  expect_outputs(graph, {{"x", floats({1}, {5})}}, {floats({2}, {6, 6})});
  expect_outputs(graph, {{"x", floats({2}, {5, 6})}}, {floats({2}, {6, 7})});
  EXPECT_EQ(nodes_named(*simplify(graph), "Stretch"), 1);
}

TEST(Control, ABitCastSeesTheRoundedValue) {
  Graph graph;
  const Value x = graph.add(Input{"x", {DType::f32, {1}}});
  const Value signalling = graph.add(BitCast{DType::f32}, {constant(graph, whole(0x7f800001, DType::i32))});
  graph.outputs = {{"a", graph.add(BitCast{DType::i32}, {x / 3})}, {"b", graph.add(BitCast{DType::i32}, {signalling})}};
  expect_outputs(graph, {{"x", floats({1}, {1})}},
                 {whole(0x3eaaaaab, DType::i32).reshaped({1}), whole(0x7f800001, DType::i32)});
}

TEST(Control, WeightsThatBodiesShareAreStoredOnce) {
  constexpr int64_t count = 4096;
  std::vector<double> ramp(count);
  for (int64_t i = 0; i < count; ++i) ramp[i] = i;
  const auto graph = nested(3, floats({count}, ramp));
  EXPECT_LT(stored_bytes(graph).size(), 2 * count * sizeof(float));
  for (const int taken : {0, 1}) {
    const Feed inputs{{"c", whole(taken, DType::boolean)}, {"x", floats({count}, ramp)}};
    EXPECT_EQ(reference::run(*reread(graph), inputs)[0].real_at(1), taken != 0 ? 5 : 3);
  }
}

TEST(Control, WeightsInBodiesAreRoundedToo) {
  const auto product_with = [](double weight) {
    auto body = std::make_shared<Graph>();
    const Value x = body->add(Input{"x", {DType::f32, {2, 8}}});
    body->outputs = {{"y", matmul(x, constant(*body, floats({8, 8}, std::vector(64, weight))))}};
    return body;
  };
  Graph graph;
  const Value c = graph.add(Input{"c", {DType::boolean, {}}});
  const Value x = graph.add(Input{"x", {DType::f32, {2, 8}}});
  const Value branch = graph.add(If{{product_with(0.5)}, {product_with(1e6)}}, {c, x});
  graph.outputs = {{"y", graph.add(Result{0, x.type()}, {branch})}};
  round_weights(graph, {.precision = Precision::fp16});
  EXPECT_EQ(branch.as<If>()->then.graph->value(1).constant()->dtype(), DType::f16);
  EXPECT_EQ(branch.as<If>()->otherwise.graph->value(1).constant()->dtype(), DType::f32);
}

TEST(Control, APlanLimitsNesting) {
  const auto deepest = reread(nested(deepest_nesting, floats({}, {1})));
  EXPECT_EQ(reference::run(*deepest, {{"c", whole(1, DType::boolean)}, {"x", floats({}, {0})}})[0].real_at(0), 65);
  EXPECT_TRUE(fails_with([] { stored_bytes(nested(deepest_nesting + 1, floats({}, {1}))); }, {"nested", "64"}));
}

TEST(Control, APlanWithAMisplacedSymbolIsRefused) {
  const auto refused = [](std::shared_ptr<Graph> graph, const std::function<void(Graph&)>& spoil,
                          std::string_view why) {
    spoil(*graph);
    return fails_with([&] { reread(graph); }, {"net.plan", "damaged", why});
  };
  const auto bind_again = [](Graph& graph) { measured(graph.inputs()[1], open_size("?1")); };
  const auto use_early = [](Graph& graph) {
    graph.add(Iota{open_size("?9")});
    measured(graph.inputs()[1], open_size("?9"));
  };
  const auto check_inner = [](Graph& graph) { graph.require(Check::Relation::equal, open_size("?1"), 3, ""); };
  const auto show_loop = [](Graph& graph) { graph.outputs[0].value = graph.outputs[0].value.input(0); };
  EXPECT_TRUE(refused(prefix(), bind_again, "\"?1\" is bound twice"));
  EXPECT_TRUE(refused(doubling(), bind_again, "\"?1\" is bound twice"));
  EXPECT_TRUE(refused(prefix(), use_early, "\"?9\" is used where nothing has bound it"));
  EXPECT_TRUE(refused(doubling(), check_inner, "\"?1\" is used where nothing has bound it"));
  EXPECT_TRUE(refused(doubling(), show_loop, "only a Result"));
}

}  // namespace
}  // namespace kiln
