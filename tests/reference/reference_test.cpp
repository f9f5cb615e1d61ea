// The reference judges everything else, so here it is judged by values worked out by hand.
#include "reference/reference.h"

#include <cmath>

#include "graph/builder.h"
#include "reference/group.h"
#include "support/failure.h"

namespace kiln {
namespace {

using Reals = std::vector<double>;
constexpr double infinity = HUGE_VAL;

Tensor reals(Ints shape, const Reals& values) { return Tensor::of_reals(DType::f32, std::move(shape), values); }
Tensor integers(DType dtype, const Ints& values) { return Tensor::of_integers(dtype, {std::ssize(values)}, values); }

Tensor result_of(const Op& op, const std::vector<Tensor>& operands) {
  Graph graph;
  std::vector<Value> inputs;
  for (const Tensor& operand : operands) inputs.push_back(constant(graph, operand));
  graph.outputs = {{"y", graph.add(op, inputs)}};
  return reference::run(graph, {}).at(0);
}

Tensor applied(Fn fn, const std::vector<Tensor>& operands) {
  Graph graph;
  std::vector<Value> inputs;
  for (const Tensor& operand : operands) inputs.push_back(constant(graph, operand));
  return result_of(kiln::apply(fn, inputs).node().op, operands);
}

Tensor cast_to(DType dtype, const Tensor& x) {
  Expr expr;
  expr.cast(expr.input(0, x.dtype()), dtype);
  return result_of(Map{expr}, {x});
}

::testing::AssertionResult holds(const Tensor& tensor, const Reals& expected) {
  if (tensor.count() != std::ssize(expected)) return ::testing::AssertionFailure() << "it is " << tensor.type().text();
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const double got = tensor.real_at(i);
    if (got == expected[i] || (std::isnan(got) && std::isnan(expected[i]))) continue;
    if (std::fabs(got / expected[i] - 1) < 1e-6) continue;
    return ::testing::AssertionFailure() << "element " << i << " is " << got << ", not " << expected[i];
  }
  return ::testing::AssertionSuccess();
}

TEST(Reference, FunctionsOfOneFloat) {
  const std::vector<std::pair<Fn, double>> at_a_half{{Fn::neg, -0.5},
                                                     {Fn::abs, 0.5},
                                                     {Fn::sign, 1},
                                                     {Fn::floor, 0},
                                                     {Fn::ceil, 1},
                                                     {Fn::round, 0},
                                                     {Fn::sqrt, 0.70710678},
                                                     {Fn::exp, 1.64872127},
                                                     {Fn::log, -0.69314718},
                                                     {Fn::erf, 0.52049988},
                                                     {Fn::sin, 0.47942554},
                                                     {Fn::cos, 0.87758256},
                                                     {Fn::tan, 0.54630249},
                                                     {Fn::asin, 0.52359878},
                                                     {Fn::acos, 1.04719755},
                                                     {Fn::atan, 0.46364761},
                                                     {Fn::sinh, 0.52109531},
                                                     {Fn::cosh, 1.12762597},
                                                     {Fn::tanh, 0.46211716},
                                                     {Fn::asinh, 0.48121183},
                                                     {Fn::acosh, NAN},
                                                     {Fn::atanh, 0.54930614},
                                                     {Fn::sigmoid, 0.62245933},
                                                     {Fn::softplus, 0.97407698},
                                                     {Fn::silu, 0.31122967},
                                                     {Fn::mish, 0.37524521},
                                                     {Fn::gelu, 0.34573123},
                                                     {Fn::gelu_tanh, 0.34571401}};
  for (const auto& [fn, value] : at_a_half) {
    EXPECT_TRUE(holds(applied(fn, {reals({2}, {0.5, NAN})}), {value, NAN})) << name_of(fn);
  }
  EXPECT_TRUE(holds(applied(Fn::softplus, {reals({2}, {1000, -50})}), {1000, 1.92874985e-22}));
  EXPECT_TRUE(holds(applied(Fn::sigmoid, {reals({2}, {1000, -1000})}), {1, 0}));
}

TEST(Reference, FunctionsOfTwoFloats) {
  const std::vector operands{reals({4}, {-7, 7, NAN, 1}), reals({4}, {3, -3, 1, NAN})};
  EXPECT_TRUE(holds(applied(Fn::rem, operands), {-1, 1, NAN, NAN}));
  EXPECT_TRUE(holds(applied(Fn::mod, operands), {2, -2, NAN, NAN}));
  EXPECT_TRUE(holds(applied(Fn::min, operands), {-7, -3, NAN, NAN}));
  EXPECT_TRUE(holds(applied(Fn::max, operands), {3, 7, NAN, NAN}));
  EXPECT_TRUE(holds(applied(Fn::less_equal, operands), {1, 0, 0, 0}));
}

TEST(Reference, IntegersAreExactAndWrap) {
  const auto i64 = [](const Ints& values) { return integers(DType::i64, values); };
  const std::vector operands{i64({-7, 7, INT64_MIN, 5, INT64_MAX}), i64({2, -2, -1, 0, 2})};
  EXPECT_EQ(applied(Fn::div, operands), i64({-3, -3, INT64_MIN, 0, INT64_MAX / 2}));
  EXPECT_EQ(applied(Fn::rem, operands), i64({-1, 1, 0, 0, 1}));
  EXPECT_EQ(applied(Fn::mod, operands), i64({1, -1, 0, 0, 1}));
  EXPECT_EQ(applied(Fn::pow, {i64({3, 2, -1, 1}), i64({39, -1, -3, -2})}), i64({4052555153018976267, 0, -1, 1}));
  EXPECT_EQ(applied(Fn::shift_right, {i64({-8, -8, 8}), i64({1, 64, -1})}), i64({-4, 0, 0}));
  EXPECT_TRUE(holds(applied(Fn::add, {integers(DType::i8, {127}), integers(DType::i8, {2})}), {-127}));
  EXPECT_TRUE(holds(applied(Fn::less, {integers(DType::u64, {1}), integers(DType::u64, {-1})}), {1}));
  EXPECT_TRUE(holds(applied(Fn::bit_not, {integers(DType::boolean, {0, 1})}), {1, 0}));
}

TEST(Reference, CastsRoundSaturateAndWrap) {
  const Tensor x = reals({5}, {-1.9, 300, -1e30, NAN, 2049});
  EXPECT_TRUE(holds(cast_to(DType::i8, x), {-1, 127, -128, 0, 127}));
  EXPECT_TRUE(holds(cast_to(DType::u8, x), {0, 255, 0, 0, 255}));
  EXPECT_TRUE(holds(cast_to(DType::boolean, x), {1, 1, 1, 1, 1}));
  EXPECT_TRUE(holds(cast_to(DType::f16, x), {-1.900390625, 300, -infinity, NAN, 2048}));
  EXPECT_EQ(cast_to(DType::i64, reals({2}, {1e30, -1e30})), integers(DType::i64, {INT64_MAX, INT64_MIN}));
  EXPECT_TRUE(holds(cast_to(DType::u8, integers(DType::i32, {-1, 256})), {255, 0}));
  EXPECT_TRUE(holds(cast_to(DType::f32, integers(DType::u64, {-1})), {0x1p64}));
}

TEST(Reference, Movement) {
  const Tensor x = reals({2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_TRUE(holds(result_of(Reindex{{2, 2}, {-1, 0}, {1, 2}, {1, -2}}, {x}), {6, 6, 4, 4}));
  EXPECT_TRUE(holds(result_of(Concat{1}, {reals({2, 1}, {7, 8}), reals({2, 0}, {}), x}), {7, 1, 2, 3, 8, 4, 5, 6}));
  EXPECT_TRUE(holds(result_of(Gather{1}, {x, integers(DType::i32, {-1, 3, 0})}), {3, 0, 1, 6, 0, 4}));
  EXPECT_TRUE(holds(result_of(Iota{3, 5, -2}, {}), {5, 3, 1}));
}

TEST(Reference, Reductions) {
  using Kind = Reduce::Kind;
  const Tensor x = reals({2, 3}, {3, 1, 3, 4, NAN, 6});
  EXPECT_TRUE(holds(result_of(Reduce{Kind::mean, {0}}, {x}), {3.5, NAN, 4.5}));
  EXPECT_TRUE(holds(result_of(Reduce{Kind::product, {1}}, {x}), {9, NAN}));
  EXPECT_TRUE(holds(result_of(Reduce{Kind::max, {1}}, {x}), {3, NAN}));
  EXPECT_TRUE(holds(result_of(Reduce{Kind::arg_max, {1}}, {x}), {0, 1}));
  EXPECT_TRUE(holds(result_of(Reduce{Kind::max, {0}}, {reals({0}, {})}), {-infinity}));
  EXPECT_TRUE(holds(result_of(Reduce{Kind::min, {0}}, {integers(DType::i8, {})}), {127}));
  EXPECT_TRUE(holds(result_of(Softmax{0}, {reals({3}, {1000, -infinity, 1001})}), {0.26894142, 0, 0.73105858}));
  EXPECT_TRUE(holds(result_of(Softmax{0, true}, {reals({2}, {1000, 1001})}), {-1.31326169, -0.31326169}));
  EXPECT_TRUE(holds(result_of(Norm{{0}, 9}, {reals({2, 2}, {1, 0, 9, 0})}), {-0.8, 0, 0.8, 0}));
  EXPECT_TRUE(holds(result_of(Norm{{0}, 0, false}, {reals({2}, {1, 7})}), {0.2, 1.4}));
}

TEST(Reference, Products) {
  EXPECT_TRUE(
      holds(result_of(MatMul{}, {reals({2, 1, 2}, {1, 2, 3, 4}), reals({1, 2, 2}, {1, 2, 3, 4})}), {7, 10, 15, 22}));
  const Tensor q = reals({1, 1, 2, 1}, {2, 0});
  const Tensor k = reals({1, 1, 2, 1}, {1, 3});
  const Tensor v = reals({1, 1, 2, 1}, {10, 20});
  EXPECT_TRUE(holds(result_of(Attention{0.5}, {q, k, v, reals({1, 1, 1, 2}, {2, 0})}), {15, 11.19202922}));
}

TEST(Reference, Windows) {
  const Tensor x = reals({1, 2, 3}, {1, 2, 3, -4, -5, -6});
  const Tensor w = reals({2, 1, 2}, {1, 10, 2, 20});
  EXPECT_TRUE(holds(result_of(Conv{{{2}, {1}, {2}, {1}, {0}}, 2}, {x, w}), {20, 31, -100, -128}));
  EXPECT_TRUE(holds(result_of(ConvTranspose{{{2}, {2}, {1}, {1}, {-1}}}, {x, w}), {-70, -8, -80, -9, -90, 0}));
  const Window window{{3}, {2}, {1}, {1}, {0}};
  EXPECT_TRUE(holds(result_of(Pool{Pool::Kind::max, window, true}, {x}), {2, 3, -4, -5}));
  EXPECT_TRUE(holds(result_of(Pool{Pool::Kind::mean, window, true}, {x}), {1.5, 2.5, -4.5, -5.5}));
  EXPECT_TRUE(holds(result_of(Pool{Pool::Kind::mean_with_padding, window, true}, {x}), {1, 2.5, -3, -5.5}));
  const Tensor line = reals({2}, {0, 8});
  EXPECT_TRUE(holds(result_of(Resize{{4}, {2}, {-1}, {4}, true}, {line}), {0, 2, 6, 8}));
  EXPECT_TRUE(holds(result_of(Resize{{4}, {1}, {0}, {2}}, {line}), {0, 0, 8, 8}));
  EXPECT_TRUE(holds(result_of(Resize{{2}, {1}, {0}, {1}, true}, {reals({2}, {1, NAN})}), {1, NAN}));
}

TEST(Reference, AGroupReadsAnyStorageAndDoesNotRound) {
  const Tensor halves = Tensor::of_reals(DType::f16, {3}, {1, 2, 2048});
  const Blob shifted = Blob::copy_of(" " + std::string(halves.bytes().view()));
  const Strided backwards{const_cast<std::byte*>(shifted.data.get()) + 5, DType::f16, {2, 3}, {0, -1}};
  const Tensor extra = reals({2, 1}, {0x1p-30, 1});
  Group group{Reduce{Reduce::Kind::sum, {1}}, {View{}}, {}, {View{}}, {.shape = {Dim::symbol("n"), 1}}};
  const int sum = group.epilogue.input(0, DType::f32);
  group.epilogue.apply(Fn::sub, sum, group.epilogue.input(1, DType::f32));
  EXPECT_EQ(reference::evaluate(group, {backwards, extra.strided()}, {{"n", 2}}),
            Tensor::of_reals(DType::f64, {2, 1}, {2051 - 0x1p-30, 2050}));
  EXPECT_TRUE(holds(reference::sample(group, {backwards, extra.strided()}, {1}, {{"n", 2}}), {2050}));
}

TEST(Reference, ASampleCostsOnlyItsElements) {
  constexpr int64_t huge = 1 << 20;
  float two = 2;
  const Strided a{&two, DType::f32, {huge, 5}, {0, 0}};
  const Strided b{&two, DType::f32, {5, huge}, {0, 0}};
  EXPECT_TRUE(holds(reference::sample(MatMul{}, {a, b}, DType::f32, {huge, huge}, {huge * huge - 1, 0}), {20, 20}));
}

TEST(Reference, RunTakesItsSizesFromTheInputs) {
  Graph graph;
  const Value x = graph.add(Input{"x", {DType::f32, {Dim::symbol("n"), 1}}});
  graph.outputs = {{"sizes", graph.add(Sizes{{x.dim(0) * 3}, {1}})}};
  EXPECT_TRUE(holds(reference::run(graph, {{"x", reals({2, 1}, {0, 0})}}).at(0), {6}));
  EXPECT_TRUE(testing::fails_with([&] { reference::run(graph, {}); }, {"\"x\"", "missing"}));
  EXPECT_TRUE(testing::fails_with([&] { reference::run(graph, {{"x", reals({1}, {0})}}); }, {"\"x\"", "f32[n, 1]"}));
}

}  // namespace
}  // namespace kiln
