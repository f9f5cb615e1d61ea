// The shape rules of the operators in which the host takes part.
#include <algorithm>

#include "core/error.h"
#include "graph/graph.h"
#include "graph/plugin_use.h"

namespace kiln {
namespace {

/// An If or a Loop has no value of its own.
const Type no_value{DType::boolean, {0}};

void expect_number(const Type& type, DType dtype, std::string_view what) {
  if (type != Type{dtype, {}}) fail("{} must be one {}, not {}", what, name_of(dtype), type.text());
}

void expect_same_kind(const Type& a, const Type& b, std::string_view what) {
  if (a.dtype != b.dtype || a.rank() != b.rank()) fail("{} must agree, but are {} and {}", what, a.text(), b.text());
}

/// The body's inputs from `first_parameter` on are the node's from `first_input` on.
const Graph& expect_arguments(const Inference& in, size_t first_input, const Body& body, size_t first_parameter) {
  if (body.graph == nullptr) fail("a body is missing");
  const std::vector<Value>& parameters = body.graph->inputs();
  if (parameters.size() + first_input != in.count() + first_parameter) fail("a body has the wrong number of inputs");
  for (size_t i = first_input; i < in.count(); ++i) {
    expect_same_kind(in[i], parameters[i - first_input + first_parameter].type(), "an input and that of the body");
  }
  return *body.graph;
}

/// Only its element type and rank mean anything outside the body.
Type result_inside(const Op& op, int64_t index) {
  if (const PluginUse* plugin = plugin_of(op)) {
    if (index < 0 || index >= std::ssize(plugin->outputs)) fail("there is no result {}", index);
    return plugin->outputs[index];
  }
  const std::vector<const Graph*> bodies = bodies_of(op);
  if (bodies.empty()) fail("only an If, a Loop or a Plugin has results");
  const auto* loop = std::get_if<Loop>(&op);
  const int64_t skipped = loop != nullptr ? 1 : 0;
  if (index < 0 || index >= std::ssize(bodies[0]->outputs) - skipped) fail("there is no result {}", index);
  Type type = bodies[0]->outputs[index + skipped].value.type();
  if (loop != nullptr && index >= loop->carried) type.shape.insert(type.shape.begin(), 0);
  return type;
}

}  // namespace

Type Measure::infer(Inference& in) const {
  in.expect_count(1, 1);
  if (in[0] != Type{DType::i64, {std::ssize(symbols)}} || usual.size() != symbols.size()) {
    fail("each symbol needs one i64 and a usual size");
  }
  if (!std::ranges::all_of(symbols, [](const Dim& each) { return each.symbol_name().has_value(); })) {
    fail("only a symbol can be measured");
  }
  return in[0];
}

std::string Body::text() const { return strf("{{\n{}}}", graph != nullptr ? graph->text() : ""); }

Type If::infer(Inference& in) const {
  in.expect_count(1, SIZE_MAX);
  expect_number(in[0], DType::boolean, "the condition");
  const std::vector<Output>& first = expect_arguments(in, 1, then, 0).outputs;
  const std::vector<Output>& second = expect_arguments(in, 1, otherwise, 0).outputs;
  if (first.size() != second.size()) fail("the branches have {} and {} outputs", first.size(), second.size());
  for (size_t i = 0; i < first.size(); ++i) {
    expect_same_kind(first[i].value.type(), second[i].value.type(), "the outputs of the branches");
  }
  return no_value;
}

Type Loop::infer(Inference& in) const {
  in.expect_count(2, SIZE_MAX);
  expect_number(in[0], DType::i64, "the limit");
  expect_number(in[1], DType::boolean, "the condition");
  const Graph& graph = expect_arguments(in, 2, body, 1);
  if (carried < 0 || carried >= std::ssize(graph.inputs()) || carried >= std::ssize(graph.outputs)) {
    fail("the body must take and give {} carried values", carried);
  }
  expect_number(graph.inputs()[0].type(), DType::i64, "the iteration");
  expect_number(graph.outputs[0].value.type(), DType::boolean, "the body's condition");
  for (int64_t i = 1; i <= carried; ++i) {
    expect_same_kind(graph.inputs()[i].type(), graph.outputs[i].value.type(), "a carried value and its successor");
  }
  return no_value;
}

Type Result::infer(Inference& in) const {
  in.expect_count(1, 1);
  expect_same_kind(type, result_inside(in.op_of(0), index), "a result and the body's output");
  for (const int64_t axis : measured) {
    if (axis < 0 || axis >= type.rank() || !type.shape[axis].symbol_name()) fail("only a symbol can be measured");
  }
  if (const PluginUse* plugin = plugin_of(in.op_of(0))) {
    Shape declared = type.shape;
    for (const int64_t axis : measured) declared[axis] = PluginUse::from_data;
    if (declared != plugin->outputs[index].shape) fail("a result must have the shape that its plugin gives");
  }
  return type;
}

bool is_control(const Op& op) { return is_one_of<Seed, Measure, If, Loop, Result, Plugin>(op); }

std::vector<const Graph*> bodies_of(const Op& op) {
  if (const auto* branch = std::get_if<If>(&op)) return {branch->then.graph.get(), branch->otherwise.graph.get()};
  if (const auto* loop = std::get_if<Loop>(&op)) return {loop->body.graph.get()};
  return {};
}

}  // namespace kiln
