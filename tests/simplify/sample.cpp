#include "simplify/sample.h"

#include <cmath>

#include "core/text.h"
#include "optimize/simplify.h"
#include "reference/reference.h"

namespace kiln::testing {
namespace {

::testing::AssertionResult agree(const Tensor& got, const Tensor& expected, double tolerance) {
  if (got.type() != expected.type()) return ::testing::AssertionFailure() << "it is " << got.type().text();
  if (!is_floating(got.dtype())) return ::testing::AssertionResult(got == expected);
  double largest = 0;
  for (int64_t i = 0; i < got.count(); ++i) {
    if (std::isfinite(expected.real_at(i))) largest = std::max(largest, std::fabs(expected.real_at(i)));
  }
  for (int64_t i = 0; i < got.count(); ++i) {
    const double a = got.real_at(i);
    const double b = expected.real_at(i);
    if (a == b || (std::isnan(a) && std::isnan(b)) || std::fabs(a - b) <= tolerance * largest) continue;
    return ::testing::AssertionFailure() << "element " << i << " is " << a << ", not " << b;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace

Window square_window(int64_t size, int64_t stride, int64_t padding) {
  return {{size, size}, {stride, stride}, {1, 1}, {padding, padding}, {padding, padding}};
}

Tensor Sample::noise(DType dtype, const Ints& shape) {
  std::vector<double> values(element_count(shape));
  for (double& value : values) {
    value = static_cast<double>(random() % 4001) / 1000 - 2;
    if (!is_floating(dtype)) value = dtype == DType::boolean ? std::max(value, 0.0) : value * 1000;
  }
  return Tensor::of_reals(dtype, shape, values);
}

Value Sample::input(const Shape& shape, DType dtype) {
  const std::string name = strf("input{}", inputs_.size());
  Ints sizes;
  for (const Dim& size : shape) sizes.push_back(size.is_constant() ? size.value() : 3);
  inputs_[name] = noise(dtype, sizes);
  return graph.add(Input{name, {dtype, shape}});
}

Value Sample::input(const Tensor& values) {
  const Value x = input(to_shape(values.shape()), values.dtype());
  inputs_[x.as<Input>()->tensor] = values;
  return x;
}

Value Sample::weights(const Ints& shape, DType dtype) { return constant(graph, noise(dtype, shape)); }

Value Sample::reals(const Ints& shape, const std::vector<double>& values, DType dtype) {
  return constant(graph, Tensor::of_reals(dtype, shape, values));
}

Value Sample::integers(const Ints& shape, const Ints& values) {
  return constant(graph, Tensor::of_integers(DType::i64, shape, values));
}

Value Sample::conv(Value x, int64_t filters, int64_t size, int64_t padding, int64_t groups) {
  return graph.add(Conv{square_window(size, 1, padding), groups},
                   {x, weights({filters, x.dim(1).value() / groups, size, size}, x.dtype())});
}

std::string Sample::simplified(const std::vector<Value>& outputs, size_t most_steps) {
  graph.outputs.clear();
  for (const Value output : outputs) graph.outputs.push_back({strf("output{}", graph.outputs.size()), output});
  result = simplify(graph, {}, most_steps);
  const std::vector<Tensor> expected = reference::run(graph, inputs_);
  const std::vector<Tensor> got = reference::run(*result, inputs_);
  for (size_t i = 0; i < outputs.size(); ++i) {
    EXPECT_EQ(result->outputs.at(i).value.type(), outputs[i].type());
    EXPECT_TRUE(agree(got.at(i), expected[i], tolerance)) << "output " << i << " of\n"
                                                          << graph.text() << "as\n"
                                                          << result->text();
  }
  return listing(true);
}

std::string Sample::outline(const std::vector<Value>& outputs) {
  simplified(outputs);
  return listing(false);
}

std::string Sample::listing(bool expressions) const {
  std::vector<std::string> parts;
  for (const Node& node : result->nodes()) {
    const Value x = result->value(node.id);
    if (node.inputs.empty() || x.as<Reindex>() != nullptr || x.as<Reshape>() != nullptr) continue;
    const Map* op = expressions ? x.as<Map>() : nullptr;
    parts.push_back(op != nullptr ? "{" + op->expr.text() + "}" : std::string(name_of(node.op)));
  }
  return join(parts, " ");
}

std::vector<Value> Sample::all(std::string_view op) const {
  std::vector<Value> found;
  for (const Node& node : result->nodes()) {
    if (name_of(node.op) == op) found.push_back(result->value(node.id));
  }
  return found;
}

}  // namespace kiln::testing
