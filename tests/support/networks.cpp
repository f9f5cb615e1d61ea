#include "support/networks.h"

#include <cmath>
#include <random>

#include "api/steps.h"
#include "compile/tuner.h"
#include "reference/reference.h"

namespace kiln::testing {
namespace {

Tensor transposed(const Tensor& tensor, const Ints& order, DType dtype) {
  const Strided whole = tensor.strided();
  Strided from = whole;
  for (size_t axis = 0; whole.shape.size() == order.size() && axis < order.size(); ++axis) {
    from.shape[axis] = whole.shape[order[axis]];
    from.strides[axis] = whole.strides[order[axis]];
  }
  Tensor result(dtype, from.shape);
  copy_elements(from, result.strided());
  return result;
}

}  // namespace

Tensor noise(DType dtype, const Ints& shape, uint32_t seed, double scale) {
  std::mt19937 random(seed);
  std::vector<double> values(element_count(shape));
  for (double& value : values) {
    value = is_floating(dtype) ? scale * (static_cast<double>(random() % 2049) / 1024 - 1)
                               : static_cast<double>(random() % 3);
  }
  return Tensor::of_reals(dtype, shape, values);
}

Value Net::input(const Shape& shape, DType dtype) const {
  return graph->add(Input{strf("x{}", graph->inputs().size()), {dtype, shape}});
}

Value Net::weights(const Ints& shape, double scale) const {
  return constant(*graph, noise(DType::f32, shape, graph->nodes().size(), scale));
}

Value Net::conv(Value x, int64_t filters, int64_t size) const {
  const int64_t channels = x.dim(1).value();
  const Shape padding(2, size / 2);
  const Value kernel = weights({filters, channels, size, size}, 1.5 / std::sqrt(channels * size * size));
  return graph->add(Conv{{{size, size}, {1, 1}, {1, 1}, padding, padding}}, {x, kernel});
}

Value Net::bias(Value x) const { return x + weights({1, x.dim(1).value(), 1, 1}); }

void Net::output(Value value) const { graph->outputs.push_back({strf("y{}", graph->outputs.size()), value}); }

std::map<std::string, Tensor> Net::inputs_at(const Bindings& sizes) const {
  std::map<std::string, Tensor> inputs;
  uint32_t seed = 1000;
  for (const Value value : graph->inputs()) {
    inputs[value.as<Input>()->tensor] = noise(value.dtype(), evaluate(value.shape(), sizes), ++seed);
  }
  return inputs;
}

Value relu(Value x) {
  Expr expr;
  const int input = expr.input(0, x.dtype());
  expr.apply(Fn::max, input, expr.real(0, x.dtype()));
  return map(expr, {x});
}

std::shared_ptr<const runtime::Engine> engine_for(const Net& net, const std::shared_ptr<Device>& device,
                                                  const PlanOptions& options) {
  TimingCache cache("", {});
  const Tuning tuning = tune(*net.graph, options, device->target(), device.get(), cache, true, {});
  return std::make_shared<const runtime::Engine>(PlanData{net.graph, options}, tuning, device);
}

::testing::AssertionResult is_close(const Tensor& got, const Tensor& want, double tolerance) {
  if (got.shape() != want.shape()) {
    return ::testing::AssertionFailure() << got.type().text() << " is not " << want.type().text();
  }
  double largest = 1e-30;
  for (int64_t i = 0; i < want.count(); ++i) largest = std::max(largest, std::abs(want.real_at(i)));
  for (int64_t i = 0; i < want.count(); ++i) {
    if (std::abs(got.real_at(i) - want.real_at(i)) <= tolerance * largest) continue;
    return ::testing::AssertionFailure() << "element " << i << " is " << got.real_at(i) << ", not " << want.real_at(i);
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult runs_right(runtime::Context& context, const Net& net, const Bindings& sizes,
                                      const PlanOptions& options) {
  const Ints port_order = options.channels_last_io ? Ints{0, 2, 3, 1} : Ints{};
  const std::map<std::string, Tensor> inputs = net.inputs_at(sizes);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = context.engine().inputs()[i];
    api::set_tensor(context, i, transposed(inputs.at(port.name), port_order, port.type.dtype));
  }
  context.enqueue();
  const std::vector<Tensor> outputs = reference::run(*net.graph, inputs);
  double tolerance = options.precision != Precision::fp32 || options.half_io ? 1e-2 : 1e-4;
  if (options.precision == Precision::bf16) tolerance *= 8;  // It has three bits fewer than FP16.
  for (size_t i = 0; i < outputs.size(); ++i) {
    ::testing::AssertionResult result =
        is_close(context.output(i), transposed(outputs[i], port_order, DType::f64), tolerance);
    if (!result) return result << " in output " << i;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace kiln::testing
