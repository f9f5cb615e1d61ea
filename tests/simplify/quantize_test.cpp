#include "optimize/quantize.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "compile/int8.h"
#include "compile/int8_choices.h"
#include "optimize/lower.h"
#include "optimize/simplify.h"
#include "reference/reference.h"
#include "support/networks.h"

namespace kiln::testing {
namespace {

/// With each tensor's range taken from the very inputs that it then runs on.
struct Quantized {
  Quantized(const Net& net, Quantization how) : floats(simplify(*net.graph)) {
    const std::map<std::string, Tensor> inputs = net.inputs_at({});
    const std::vector<Output> outputs = floats->outputs;
    const std::vector<Tensor> want = reference::run(*floats, inputs);
    floats->outputs.clear();
    for (const Node& node : floats->nodes()) floats->outputs.push_back({"", floats->value(node.id)});
    for (const Tensor& tensor : reference::run(*floats, inputs)) {
      const Tensor values = tensor.converted(DType::f32);
      Numerics& numerics = floats->value(static_cast<int>(how.limits.size())).node().numerics;
      numerics.least = std::ranges::min(values.values<float>());
      numerics.greatest = std::ranges::max(values.values<float>());
      how.limits.push_back(numerics.magnitude());
    }
    floats->outputs = outputs;
    choose_suitable_products(*floats);
    bytes = quantize(*floats, how);
    const std::vector<Tensor> got = reference::run(*bytes, inputs);
    for (size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(is_close(got[i], want[i], 0.03)) << "output " << i;
  }

  /// The type that each layer of an FP16 build stores.
  std::string stored() const {
    const Schedule schedule = lower(*bytes, {.precision = Precision::fp16, .half_io = true, .channels_last_io = true});
    return join(schedule.groups, " ", [](const Group& group) { return name_of(group.output.dtype); });
  }

  std::unique_ptr<Graph> floats, bytes;
};

Net block_with_a_shortcut() {
  Net net;
  const Value x = relu(net.bias(net.conv(net.input({1, 3, 6, 6}), 16, 3)));
  const Value main = net.bias(net.conv(x, 32, 3));
  net.output(net.conv(relu(main + net.bias(net.conv(x, 32))), 16));
  return net;
}

TEST(Quantize, NarrowsAnAddendOnlyIfAsked) {
  EXPECT_EQ(Quantized(block_with_a_shortcut(), {}).stored(), "u8 f16 u8 f16");
  EXPECT_EQ(Quantized(block_with_a_shortcut(), {.narrows_addends = true}).stored(), "u8 i8 u8 f16");
}

TEST(Quantize, FoldsAScaleOnlyThroughStepsThatAllowIt) {
  using Activation = Value (*)(Value);
  for (const Activation activation : std::initializer_list<Activation>{
           [](Value x) { return x; }, relu, [](Value x) { return apply(Fn::min, {relu(x), scalar(x, 0.5)}); },
           [](Value x) { return apply(Fn::select, {apply(Fn::less, {x, scalar(x, 0)}), x * 0.1, x}); },
           [](Value x) { return relu(x) + 1; }, [](Value x) { return x * x; },
           [](Value x) { return apply(Fn::silu, {x}); }}) {
    const Net net;
    const Value x = net.conv(net.input({1, 16, 5, 5}), 16);
    net.output(net.conv(activation(net.bias(net.conv(x, 16, 3)) + x), 16));
    EXPECT_EQ(std::ranges::count(Quantized(net, {}).stored(), '8'), 3);
  }
}

TEST(Quantize, KeepsTheFloatsOfAnOutputAndOfATransformersStream) {
  const Net net;
  const Value stream = net.graph->add(Norm{{1}, 1e-5}, {net.input({4, 32})});
  const Value hidden = relu(matmul(stream, net.weights({32, 48}, 0.2)));
  net.output(stream + matmul(hidden, net.weights({48, 32}, 0.2)));
  net.output(hidden);
  EXPECT_EQ(Quantized(net, {}).stored(), "f16 i8 f16 u8 f16");
}

TEST(Quantize, TakesAModelOfHalves) {
  const Net net;
  const auto layer = [&](Value x) { return relu(matmul(x, cast(net.weights({32, 32}, 0.2), DType::f16))); };
  net.output(layer(layer(net.input({4, 32}, DType::f16))));
  EXPECT_EQ(Quantized(net, {}).stored(), "i8 u8 f16");
}

TEST(Quantize, KeepsPairsOfWeightsSmallIfAsked) {
  for (const bool asked : {false, true}) {
    const Net net;
    net.output(net.conv(net.input({1, 17, 4, 4}), 16, 3));
    const Quantized quantized(net, {.keeps_pairs_small = asked});
    const auto product =
        std::ranges::find(quantized.bytes->nodes(), DType::i32, [](const Node& node) { return node.type.dtype; });
    const Tensor& weights = *product->inputs[1].constant();
    int64_t largest = 0;
    for (int64_t i = 0; i < weights.count(); ++i) {
      if (i / 9 % 17 % 2 == 1) largest = std::max(largest, std::abs(weights.integer_at(i - 9) + weights.integer_at(i)));
    }
    EXPECT_EQ(largest <= 128, asked);
  }
}

}  // namespace
}  // namespace kiln::testing
