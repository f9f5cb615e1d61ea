// The rules that find activations, norms and attention in their spelled-out forms.
#include <cmath>

#include "simplify/sample.h"

namespace kiln::testing {
namespace {

Value power(Value x, double exponent) { return apply(Fn::pow, {x, scalar(x, exponent)}); }
Value swapped(Value x) { return x.rank() == 3 ? transpose(x, {0, 2, 1}) : transpose(x, {0, 1, 3, 2}); }

TEST(Activations, AreNamed) {
  Sample net;
  const Value x = net.input({16});
  const Value decay = call(Fn::exp, call(Fn::neg, x)) + 1;
  for (const Value y : {x * call(Fn::sigmoid, x), scalar(x, 1) / decay * x, x / decay}) {
    EXPECT_EQ(net.simplified({y}), "{silu(x0)}");
  }
  EXPECT_EQ(net.simplified({call(Fn::tanh, call(Fn::log, call(Fn::exp, x) + 1)) * x}), "{mish(x0)}");
  for (const Value scaled : {x / std::sqrt(2), scalar(x, std::sqrt(0.5)) * x}) {
    const Value gate = call(Fn::erf, scaled) + 1;
    for (const Value y : {x * gate * 0.5, x * 0.5 * gate, gate * 0.5 * x, gate * x / 2}) {
      EXPECT_EQ(net.simplified({y}), "{gelu(x0)}");
    }
  }
  for (const Value inner : {(x + power(x, 3) * 0.044715) * 0.7978845608, (x * 0.044715 * x * x + x) * 0.7978845608,
                            x * 0.7978845608 * (x * 0.044715 * x + 1)}) {
    EXPECT_EQ(net.simplified({x * 0.5 * (call(Fn::tanh, inner) + 1)}), "{gelu_tanh(x0)}");
  }
}

TEST(Activations, AreFoundInsideAnExpression) {
  Sample net;
  Expr expr;
  const int first = expr.input(0, DType::f32);
  const int sum = expr.apply(Fn::add, first, expr.real(2, DType::f32));
  expr.apply(Fn::sub, expr.apply(Fn::mul, expr.apply(Fn::sigmoid, sum), sum), first);
  EXPECT_EQ(net.simplified({map(expr, {net.input({4})})}), "{sub(silu(add(x0, 2)), x0)}");
}

TEST(Activations, AreNotTheirLookAlikes) {
  Sample net;
  const Value x = net.input({16});
  EXPECT_EQ(net.simplified({x * call(Fn::sigmoid, net.input({16}))}), "{mul(x0, sigmoid(x1))}");
  EXPECT_EQ(net.simplified({x * (call(Fn::erf, x / 1.4) + 1) * 0.5}), "{mul(mul(x0, add(erf(div(x0, 1.4)), 1)), 0.5)}");
}

TEST(Norms, AreNamedOverAnyAxes) {
  Sample net;
  const Value x = net.input({Dim::symbol("n"), 4, 5});
  for (const Ints& axes : {Ints{2}, Ints{1}, Ints{1, 2}}) {
    const Value centre = mean(x, axes);
    const Value d = x - centre;
    const Value variance = mean(power(d, 2), axes);
    const Value moments = apply(Fn::max, {mean(x * x, axes) - centre * centre, scalar(x, 0)});
    for (const Value y : {d / call(Fn::sqrt, variance + 0.1), (x - mean(x, axes)) * power(variance + 0.1, -0.5),
                          d * (scalar(x, 1) / call(Fn::sqrt, moments + 0.1)), x / call(Fn::sqrt, mean(x * x, axes))}) {
      EXPECT_EQ(net.simplified({y}), "Norm");
    }
    EXPECT_EQ(net.simplified({net.weights({5}) * d / call(Fn::sqrt, variance + 0.1)}), "Norm {mul(x0, x1)}");
    // As TensorFlow and Keras write it.
    for (const Value spread : {variance, variance - mean(d, axes) * mean(d, axes)}) {
      const Value gain = scalar(x, 1) / call(Fn::sqrt, spread + 0.1) * net.weights({5});
      EXPECT_EQ(net.outline({x * gain + (net.weights({5}) - centre * gain)}), "Norm Map");
      EXPECT_EQ(net.outline({x * gain + call(Fn::neg, centre) * gain}), "Norm Map");
    }
  }
}

TEST(Norms, AreNotTheirLookAlikes) {
  Sample net;
  const Value x = net.input({4, 4});
  const Value d = x - mean(x, {0});
  EXPECT_EQ(net.outline({d / call(Fn::sqrt, mean(d * d, {1}) + 0.1)}), "Reduce Map Norm");
  for (const Value y : {x / (call(Fn::sqrt, mean(x * x, {1})) + 0.1), x / call(Fn::sqrt, mean(d * d, {0}) + 0.1),
                        x / call(Fn::sqrt, transpose(mean(x * x, {1}), {1, 0}))}) {
    net.simplified({y});
    EXPECT_TRUE(net.all("Norm").empty());
  }
}

TEST(Softmax, IsNamed) {
  Sample net;
  const Value x = net.input({4, 4});
  const auto total = [](Value value) { return reduce(Reduce::Kind::sum, call(Fn::exp, value), {1}); };
  const Value shifted = x - reduce(Reduce::Kind::max, x, {1});
  EXPECT_EQ(net.outline({call(Fn::exp, shifted) / total(shifted)}), "Softmax");
  EXPECT_EQ(net.outline({shifted - call(Fn::log, total(shifted))}), "Softmax");
  EXPECT_EQ(net.outline({softmax(shifted, 0)}), "Reduce Map Softmax");
}

struct Heads : Sample {
  const Dim batch = Dim::symbol("batch");
  const Value q = input({batch, 2, 4, 3});
  const Value k = input({batch, 2, 4, 3});
  const Value v = input({batch, 2, 4, 5});
  const Value scores = matmul(q, swapped(k));

  Value attend(Value logits) const { return matmul(softmax(logits, 3), v); }
};

TEST(Attention, TakesScalesAndBiases) {
  Heads net;
  EXPECT_EQ(net.outline({net.attend(matmul(net.q * 0.6, swapped(net.k * 0.7)))}), "Attention");
  EXPECT_TRUE(net.all("Reindex").empty());
  EXPECT_EQ(net.outline({net.attend(net.weights({2, 4, 4}) + net.scores / 3)}), "Attention");
  const Value mask = net.input({net.batch, 1, 1, 4});
  EXPECT_EQ(net.outline({net.attend(net.scores + broadcast_to(mask, net.scores.shape()))}), "Attention");
  EXPECT_EQ(net.all("Attention").at(0).input(3).shape(), mask.shape());
  EXPECT_EQ(net.outline({net.attend((net.scores - mask) * 0.5 + net.weights({4, 4}))}), "Map Attention");
}

TEST(Attention, TakesThreeAxes) {
  Heads net;
  const auto flat = [&](Value x) { return reshape(x, {net.batch * 2, x.dim(2), x.dim(3)}); };
  const Value scores = matmul(flat(net.q), swapped(flat(net.k)));
  EXPECT_EQ(net.outline({matmul(softmax(scores + net.weights({4, 4}), 2), flat(net.v))}), "Attention");
  const Value masked = reshape(scores, net.scores.shape()) + net.input({net.batch, 1, 4, 4});
  EXPECT_EQ(net.outline({matmul(softmax(flat(masked), 2), flat(net.v))}), "Attention");
}

TEST(Attention, TakesKeysSharedBetweenHeads) {
  Heads net;
  const Value scores = matmul(net.q, net.input({net.batch, 1, 3, 4}));
  EXPECT_EQ(net.outline({matmul(softmax(scores, 3), net.input({net.batch, 1, 4, 2}))}), "Attention");
}

TEST(Attention, KeepsWhatAFullyMaskedRowGives) {
  Heads net;
  const Value keep =
      net.input(Tensor::of_integers(DType::boolean, {4, 4}, {1, 0, 1, 0, 0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0, 1}));
  const auto filled = [&](double fill) { return apply(Fn::select, {keep, net.scores, scalar(net.q, fill)}); };
  EXPECT_EQ(net.outline({net.attend(filled(-HUGE_VAL))}), "Map Attention");
  EXPECT_EQ(net.outline({net.attend(filled(-3e38))}), "Map Attention");
  EXPECT_EQ(net.outline({net.attend(filled(-1e4))}), "MatMul Map Softmax MatMul");
  const Value weights = softmax(filled(-HUGE_VAL), 3);
  const Value is_nan = call(Fn::bit_not, apply(Fn::equal, {weights, weights}));
  EXPECT_EQ(net.outline({matmul(apply(Fn::select, {is_nan, scalar(weights, 0), weights}), net.v)}),
            "Map Attention Map");
}

TEST(Attention, IsNotItsLookAlikes) {
  Heads net;
  const Value weights = softmax(net.scores, 3);
  const std::vector<std::vector<Value>> cases{{matmul(softmax(net.scores, 2), net.v)},
                                              {matmul(net.graph.add(Softmax{3, true}, {net.scores}), net.v)},
                                              {matmul(swapped(net.v), weights)},
                                              {net.attend(call(Fn::tanh, net.scores))},
                                              {net.attend(net.scores * net.weights({4}))},
                                              {net.attend(net.weights({4}) - net.scores)},
                                              {matmul(weights, net.v), weights}};
  for (const auto& outputs : cases) {
    net.simplified(outputs);
    EXPECT_TRUE(net.all("Attention").empty()) << net.result->text();
  }
}

TEST(Attention, ReadsViewsOfOneProjection) {
  Sample net;
  const Value x = net.input({Dim::symbol("batch"), 5, 8});
  const auto project = [&](const Ints& order) {
    return transpose(reshape(matmul(x, net.weights({8, 8})) + net.weights({8}), {x.dim(0), 5, 2, 4}), order);
  };
  const Value weights = softmax(matmul(project({0, 2, 1, 3}) * 0.2, project({0, 2, 3, 1}) * 0.2), 3);
  EXPECT_EQ(net.outline({matmul(weights, project({0, 2, 1, 3}))}), "MatMul Map Attention");
}

}  // namespace
}  // namespace kiln::testing
