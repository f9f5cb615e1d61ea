#include "reference/reference.h"

#include "core/error.h"
#include "reference/formula.h"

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
  return tabulate(formula(op, {inputs.begin(), inputs.end()}, shape, sizes), dtype, shape);
}

Tensor sample(const Op& op, const std::vector<Strided>& inputs, DType dtype, const Ints& shape, const Ints& positions,
              const Bindings& sizes) {
  return tabulate(formula(op, {inputs.begin(), inputs.end()}, shape, sizes), dtype, shape, &positions);
}

std::vector<Tensor> run(const Graph& graph, const std::map<std::string, Tensor>& inputs) {
  const Bindings sizes = sizes_of(graph, inputs);
  graph.test_checks(sizes);
  std::vector<int> readers(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    for (const Value input : node.inputs) ++readers[input.id()];
  }
  for (const Output& output : graph.outputs) ++readers[output.value.id()];

  std::vector<Tensor> values(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    if (const auto* input = std::get_if<Input>(&node.op)) {
      values[node.id] = inputs.at(input->tensor);
    } else if (const auto* constant = std::get_if<Constant>(&node.op)) {
      values[node.id] = constant->value;
    } else {
      std::vector<Strided> operands;
      operands.reserve(node.inputs.size());
      for (const Value operand : node.inputs) operands.push_back(values[operand.id()].strided());
      const DType dtype = is_floating(node.type.dtype) ? DType::f64 : node.type.dtype;
      values[node.id] = evaluate(node.op, operands, dtype, kiln::evaluate(node.type.shape, sizes), sizes);
      for (const Value operand : node.inputs) {
        if (--readers[operand.id()] == 0) values[operand.id()] = {};
      }
    }
  }
  std::vector<Tensor> outputs;
  outputs.reserve(graph.outputs.size());
  for (const Output& output : graph.outputs)
    outputs.push_back(values[output.value.id()].converted(output.value.dtype()));
  return outputs;
}

}  // namespace kiln::reference
