#include "reference/reference.h"

#include "core/error.h"
#include "reference/formula.h"
#include "reference/interpreter.h"

namespace kiln::reference {
namespace {

Bindings sizes_of(const Graph& graph, const std::map<std::string, Tensor>& inputs) {
  Bindings sizes;
  for (const Value input : graph.inputs()) {
    const std::string& name = input.as<Input>()->tensor;
    if (!inputs.contains(name)) fail("input \"{}\" is missing; it is {}", name, input.type().text());
    const Ints& shape = inputs.at(name).shape();
    for (int axis = 0; axis < input.rank() && axis < std::ssize(shape); ++axis) {
      if (const auto symbol = input.dim(axis).symbol_name()) sizes.emplace(*symbol, shape[axis]);
    }
  }
  for (const Value input : graph.inputs()) {
    const std::string& name = input.as<Input>()->tensor;
    const Tensor& given = inputs.at(name);
    const bool alike = given.dtype() == input.dtype() || (is_floating(given.dtype()) && is_floating(input.dtype()));
    if (!alike || std::ssize(given.shape()) != input.rank() || given.shape() != kiln::evaluate(input.shape(), sizes)) {
      fail("input \"{}\" must be {}, but is {}", name, input.type().text(), given.type().text());
    }
  }
  return sizes;
}

}  // namespace

Tensor evaluate(const Op& op, const std::vector<Strided>& inputs, DType dtype, const Ints& shape,
                const Bindings& sizes) {
  // A double would not keep every bit of a NaN.
  if (std::holds_alternative<BitCast>(op) && op == Op(BitCast{dtype})) {
    Tensor bits(inputs.at(0).dtype, shape);
    copy_elements(inputs[0], bits.strided());
    if (size_of(bits.dtype()) != size_of(dtype)) bits = bits.converted(DType::f32);  // A weight that a build rounded.
    return {dtype, shape, bits.bytes()};
  }
  if (const std::optional<Tensor> product = whole_product(op, inputs, shape, sizes)) return product->converted(dtype);
  return tabulate(formula(op, {inputs.begin(), inputs.end()}, shape, sizes), dtype, shape);
}

Tensor sample(const Op& op, const std::vector<Strided>& inputs, DType dtype, const Ints& shape, const Ints& positions,
              const Bindings& sizes) {
  return tabulate(formula(op, {inputs.begin(), inputs.end()}, shape, sizes), dtype, shape, &positions);
}

std::vector<Tensor> run(const Graph& graph, const std::map<std::string, Tensor>& inputs,
                        const Interceptor& interceptor) {
  Bindings sizes = sizes_of(graph, inputs);
  std::vector<Tensor> arguments;
  for (const Value input : graph.inputs()) arguments.push_back(inputs.at(input.as<Input>()->tensor));
  std::vector<Tensor> outputs = interpret(graph, arguments, std::move(sizes), interceptor);
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = outputs[i].converted(graph.outputs[i].value.dtype());
  return outputs;
}

}  // namespace kiln::reference
