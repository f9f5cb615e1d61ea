#include "reference/interpreter.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <optional>
#include <utility>

#include "core/error.h"
#include "graph/symbols.h"
#include "plugin/instance.h"
#include "reference/reference.h"

namespace kiln::reference {
namespace {

/// Of an If, a Loop or a Plugin. One that is stacked from no iterations is unset.
using Results = std::vector<std::optional<Tensor>>;

DType unrounded(DType dtype) { return is_floating(dtype) ? DType::f64 : dtype; }

Tensor next_seed() {
  static std::atomic<uint64_t> count = 0;
  return Tensor::of_integers(DType::u64, {}, {static_cast<int64_t>(++count * 0x9e3779b97f4a7c15)});
}

void bind_symbol(const Node& node, const Dim& symbol, int64_t size, Bindings& sizes) {
  const auto [least, greatest] = symbol.bounds();
  if (size < least || size > greatest) {
    fail("{}: a size came out as {}, but must be from {} to {}", describe(node.origin), size, least, greatest);
  }
  sizes[*symbol.symbol_name()] = size;
}

void expect_shape(const Node& node, const Tensor& value, const Type& type, const Bindings& sizes) {
  const Ints wanted = kiln::evaluate(type.shape, sizes);
  if (value.shape() == wanted) return;
  fail("{}: a value has the shape [{}], but must have [{}]", describe(node.origin), join(value.shape(), ", "),
       join(wanted, ", "));
}

std::vector<Tensor> call_body(const Node& node, const Body& body, const std::vector<Tensor>& arguments, Bindings sizes,
                              const Interceptor& interceptor) {
  const std::vector<Value>& parameters = body.graph->inputs();
  for (size_t i = 0; i < parameters.size(); ++i) {
    for (int axis = 0; axis < parameters[i].rank(); ++axis) {
      const Dim& size = parameters[i].dim(axis);
      const auto name = size.symbol_name();
      if (name && !sizes.contains(*name)) bind_symbol(node, size, arguments[i].shape()[axis], sizes);
    }
  }
  for (size_t i = 0; i < parameters.size(); ++i) expect_shape(node, arguments[i], parameters[i].type(), sizes);
  return interpret(*body.graph, arguments, std::move(sizes), interceptor);
}

std::optional<Tensor> stack_iterations(const Node& node, const std::vector<Tensor>& slices) {
  if (slices.empty()) return std::nullopt;
  const DType dtype = unrounded(slices[0].dtype());
  std::string bytes;
  for (const Tensor& slice : slices) {
    expect_shape(node, slice, slices[0].type(), {});
    bytes += slice.converted(dtype).bytes().view();
  }
  Ints shape = slices[0].shape();
  shape.insert(shape.begin(), std::ssize(slices));
  return Tensor(dtype, shape, Blob::copy_of(bytes));
}

Results run_branch(const Node& node, const If& op, const std::vector<Tensor>& in, const Bindings& sizes,
                   const Interceptor& interceptor) {
  const Body& taken = in[0].integer_at(0) != 0 ? op.then : op.otherwise;
  const std::vector<Tensor> outputs = call_body(node, taken, {in.begin() + 1, in.end()}, sizes, interceptor);
  return {outputs.begin(), outputs.end()};
}

Results run_iterations(const Node& node, const Loop& op, const std::vector<Tensor>& in, const Bindings& sizes,
                       const Interceptor& interceptor) {
  // The first argument is the condition between iterations, and the number during one.
  std::vector<Tensor> arguments(in.begin() + 1, in.end());
  std::vector<std::vector<Tensor>> slices(op.body.graph->outputs.size() - 1 - op.carried);
  for (int64_t number = 0; number < in[0].integer_at(0) && arguments[0].integer_at(0) != 0; ++number) {
    arguments[0] = Tensor::of_integers(DType::i64, {}, {number});
    const std::vector<Tensor> outputs = call_body(node, op.body, arguments, sizes, interceptor);
    std::copy_n(outputs.begin(), 1 + op.carried, arguments.begin());
    for (size_t i = 0; i < slices.size(); ++i) slices[i].push_back(outputs[1 + op.carried + i]);
  }
  Results results(arguments.begin() + 1, arguments.begin() + 1 + op.carried);
  for (const std::vector<Tensor>& each : slices) results.push_back(stack_iterations(node, each));
  return results;
}

class Interpreter {
 public:
  Interpreter(const Graph& graph, Bindings sizes, const Interceptor& interceptor)
      : graph_(graph), interceptor_(interceptor), sizes_(std::move(sizes)), untested_(graph.checks) {}

  std::vector<Tensor> run(const std::vector<Tensor>& arguments) {
    test_bound_checks();
    std::vector<int> readers(graph_.nodes().size());
    for (const Node& node : graph_.nodes()) {
      for (const Value input : node.inputs) ++readers[input.id()];
    }
    for (const Output& output : graph_.outputs) ++readers[output.value.id()];

    std::vector<Tensor> values(graph_.nodes().size());
    auto argument = arguments.begin();
    for (const Node& node : graph_.nodes()) {
      std::vector<Tensor> operands;
      for (const Value input : node.inputs) operands.push_back(values[input.id()]);
      values[node.id] = std::holds_alternative<Input>(node.op) ? *argument++ : value_of(node, operands);
      for (const Value input : node.inputs) {
        if (--readers[input.id()] == 0) values[input.id()] = {};
      }
    }
    std::vector<Tensor> outputs;
    for (const Output& output : graph_.outputs) outputs.push_back(values[output.value.id()]);
    return outputs;
  }

 private:
  Tensor value_of(const Node& node, const std::vector<Tensor>& in) {
    if (const auto* op = std::get_if<Constant>(&node.op)) return op->value;
    if (std::holds_alternative<Seed>(node.op)) return next_seed();
    if (const auto* op = std::get_if<Measure>(&node.op)) return measure(node, *op, in[0]);
    if (const auto* op = std::get_if<Result>(&node.op)) return result(node, *op);
    if (const auto* op = std::get_if<If>(&node.op)) results_[node.id] = run_branch(node, *op, in, sizes_, interceptor_);
    if (const auto* op = std::get_if<Loop>(&node.op))
      results_[node.id] = run_iterations(node, *op, in, sizes_, interceptor_);
    if (std::holds_alternative<Plugin>(node.op)) {
      const std::vector<Tensor> outputs = plugin::evaluate(node, in, sizes_);
      results_[node.id] = {outputs.begin(), outputs.end()};
    }
    if (is_control(node.op)) return {};
    if (!interceptor_) return compute_node(node, in);
    return interceptor_(node, in, [&](const std::vector<Tensor>& operands) { return compute_node(node, operands); });
  }

  Tensor compute_node(const Node& node, const std::vector<Tensor>& in) const {
    const Ints shape = kiln::evaluate(node.type.shape, sizes_);
    // Only a rounded value has the bits of its type.
    if (std::holds_alternative<BitCast>(node.op)) {
      const DType dtype = node.type.dtype == DType::boolean ? DType::u8 : node.type.dtype;
      return Tensor(dtype, shape, in[0].converted(node.inputs[0].dtype()).bytes()).converted(node.type.dtype);
    }
    std::vector<Strided> operands;
    for (const Tensor& operand : in) operands.push_back(operand.strided());
    return evaluate(node.op, operands, unrounded(node.type.dtype), shape, sizes_);
  }

  Tensor measure(const Node& node, const Measure& op, const Tensor& input) {
    for (int64_t i = 0; i < input.count(); ++i) bind_symbol(node, op.symbols[i], input.integer_at(i), sizes_);
    test_bound_checks();
    return input;
  }

  Tensor result(const Node& node, const Result& op) {
    const std::optional<Tensor>& given = results_.at(node.inputs[0].id())[op.index];
    for (const int64_t axis : op.measured) {
      bind_symbol(node, op.type.shape[axis], given ? given->shape()[axis] : 0, sizes_);
    }
    test_bound_checks();
    Ints shape = kiln::evaluate(op.type.shape, sizes_);
    if (!given) shape[0] = 0;
    Tensor value = given ? *given : Tensor(op.type.dtype, shape);
    expect_shape(node, value, op.type, sizes_);
    return value;
  }

  void test_bound_checks() {
    Graph ready;
    for (Check& check : std::exchange(untested_, {})) {
      (is_decided(check, sizes_) ? ready.checks : untested_).push_back(std::move(check));
    }
    ready.test_checks(sizes_);
  }

  const Graph& graph_;
  const Interceptor& interceptor_;
  Bindings sizes_;
  std::vector<Check> untested_;
  std::map<int, Results> results_;  ///< By node.
};

}  // namespace

std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& arguments, Bindings sizes,
                              const Interceptor& interceptor) {
  return Interpreter(graph, std::move(sizes), interceptor).run(arguments);
}

}  // namespace kiln::reference
