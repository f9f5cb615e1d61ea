#include "public.h"

namespace api_test {
namespace {

using kiln::DType;
using kiln::Value;

TEST(Layers, MakeAConvolutionalNetwork) {
  kiln::Network net;
  const Value x = net.input("x", DType::f32, {"batch", 1, 3, 3});
  const Value sums = net.conv(x, net.constant({2, 1, 2, 2}, Floats{1, 1, 1, 1, -1, 0, 0, 0}),
                              {.padding = {0, 0}, .padding_after = {1, 1}});
  const Value active = net.elementwise("relu", {net.elementwise("add", {sums, net.constant({2, 1, 1}, Floats{0, 3})})});
  net.output("pooled", net.reshape(net.pool("max", active, {.extent = {2, 3}}), {0, -1}));
  net.output("means", net.reduce("mean", net.concat({x, net.slice(active, 1, 1, 1)}, 1), {-1, -2}));
  EXPECT_EQ(net.outputs()[0].shape, (kiln::Shape{-1, 4}));
  EXPECT_EQ(net.outputs()[0].dim_names, (std::vector<std::string>{"batch", ""}));

  kiln::Context context{kiln::Engine(kiln::build(net, quick_cpu))};
  context.set_shape("x", {1, 1, 3, 3});
  context.set_input("x", Floats{1, 2, 3, 4, 5, 6, 7, 8, 9});
  context.run();
  EXPECT_TRUE(near(floats_of(context, "pooled"), {28, 28, 2, 0}));
  EXPECT_TRUE(near(floats_of(context, "means"), {5, 1.0F / 3}));
}

TEST(Layers, MakeATransformerBlock) {
  kiln::Network net;
  const Value tokens = net.input("tokens", DType::i32, {"length"});
  const Value embedded = net.norm(net.gather(net.constant({2, 2}, Floats{5, 3, 0, 8}), tokens), {-1}, 0);
  const Value weights = net.softmax(net.matmul(embedded, net.transpose(embedded, {1, 0})));
  const Value mixed = net.matmul(weights, embedded);
  net.output("mixed", mixed);
  net.output("best", net.cast(net.reduce("arg_max", mixed, {1}), DType::u8));

  kiln::Context context{kiln::Engine(kiln::build(net, quick_cpu))};
  context.set_shape(0, {2});
  context.set_input(0, std::array{1, 0});
  context.run();
  // The rows are (-1, 1) and (1, -1), so the scores are 2 and -2.
  const float share = std::tanh(2.0F);
  EXPECT_TRUE(near(floats_of(context), {-share, share, share, -share}));
  EXPECT_TRUE(std::ranges::equal(context.output<uint8_t>("best"), std::array{1, 0}));
}

TEST(Layers, AWrongOneIsNamedAndChangesNothing) {
  kiln::Network net;
  const Value x = net.input("x", DType::f32, {"n", 3});
  const Value w = net.constant({4, 2}, waves(8));
  net.set_scope("head");
  EXPECT_TRUE(refused([&] { net.matmul(x, w); }, {"head/matmul", "f32[n, 3]", "f32[4, 2]"}));
  EXPECT_TRUE(refused([&] { net.elementwise("add", {x, w}); }, {"head/add"}));  // After it has asked for n = 4.
  EXPECT_TRUE(refused([&] { net.elementwise("add", {x}); }, {"must be 2"}));
  EXPECT_TRUE(refused([&] { net.elementwise("swirl", {x}); }, {"swirl"}));
  EXPECT_TRUE(refused([&] { net.softmax(x, 2); }, {"no axis 2"}));
  EXPECT_TRUE(refused([&] { net.slice(x, 1, 2, 2); }, {"inside axis 1"}));
  EXPECT_TRUE(refused([&] { net.reshape(x, {0, 2, -1}); }, {"does not divide"}));
  EXPECT_TRUE(refused([&] { net.conv(x, w); }, {"weights"}));
  EXPECT_TRUE(refused([&] { net.pool("median", x, {}); }, {"max, mean"}));
  EXPECT_TRUE(refused([&] { net.constant({3}, waves(2)); }, {"f32[3]", "12 bytes", "8"}));
  EXPECT_TRUE(refused([&] { net.input("x", DType::f32, {1}); }, {"taken"}));
  EXPECT_TRUE(refused([&] { net.input("z", DType::f32, {-1}); }, {"needs a name"}));
  EXPECT_TRUE(refused([&] { kiln::build(net, quick_cpu); }, {"no output"}));

  net.output("y", net.elementwise("neg", {x}));
  EXPECT_TRUE(refused([&] { kiln::build(net, {.dims = {{"m", {1, 2, 3}}}}); }, {"\"m\""}));
  kiln::Context context{kiln::Engine(kiln::build(net, quick_cpu))};
  context.set_shape(0, {1, 3});
  context.set_input(0, Floats{1, 2, 3});
  context.run();
  EXPECT_TRUE(near(floats_of(context), {-1, -2, -3}));
}

TEST(Layers, AreNotAddedToALoadedModel) {
  EXPECT_TRUE(refused([] { kiln::Network::load(KILN_DIGITS).input("x", DType::f32, {1}); }, {"digits.onnx", "empty"}));
}

}  // namespace
}  // namespace api_test
