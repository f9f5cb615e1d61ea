// Networks made layer by layer.
#include <array>
#include <functional>

#include "api/abi/boundary.h"
#include "graph/builder.h"
#include "import/plugins.h"
#include "plugin/registry.h"

using namespace kiln;
using namespace kiln::api;

namespace {

kiln_network& editable(kiln_network* network) {
  if (!given(network, "network").layered)
    fail("{}: layers can be added only to a network that began empty", network->source.name);
  return *network;
}

Value value_in(const kiln_network* network, kiln_value id) {
  if (id < 0 || static_cast<size_t>(id) >= network->graph->nodes().size()) fail("{} is no value of this network", id);
  return network->graph->value(id);
}

std::vector<Value> values_in(const kiln_network* network, const kiln_value* ids, size_t count) {
  std::vector<Value> values;
  for (const kiln_value id : given_list(ids, count, "operands")) values.push_back(value_in(network, id));
  if (values.empty()) fail("it needs at least one operand");
  return values;
}

/// Names what `make` adds. If that fails, the network computes and demands what it did before.
kiln_status add_layer(kiln_network* network, const char* op, kiln_value* y, const std::function<Value()>& make) {
  return guarded([&] {
    Graph& graph = *editable(network).graph;
    kiln_value& result = given(y, "y");
    const std::string name = strf("{}{}_{}", network->scope, given_text(op, "kind"), network->layers);
    graph.stamp = {std::make_shared<const SourceNode>(SourceNode{name, op, network->layers++})};
    const size_t checks = graph.checks.size();
    try {
      result = make().id();
    } catch (const Failure& failure) {
      graph.checks.resize(checks);
      throw failure.within(describe(graph.stamp));
    }
  });
}

int64_t axis_of(Value x, int64_t axis) {
  if (axis < -x.rank() || axis >= x.rank()) fail("{} has no axis {}", x.type().text(), axis);
  return axis < 0 ? axis + x.rank() : axis;
}

Ints axes_of(Value x, const int64_t* axes, size_t count) {
  Ints result = given_shape(axes, count);
  for (int64_t& axis : result) axis = axis_of(x, axis);
  return result;
}

/// The enumerator whose name is `word`.
template <class Enum, size_t count>
Enum kind_named(std::string_view word, const std::array<std::string_view, count>& names) {
  const auto name = std::ranges::find(names, word);
  if (name == names.end()) fail("the kind is one of {}", join(names, ", "));
  return static_cast<Enum>(name - names.begin());
}

/// `extent` is empty for a pool.
Window window_over(Value x, const kiln_window* given_window, const Ints& extent) {
  const kiln_window& lists = given_struct(given_window, "window");
  if (x.rank() < 3) fail("it needs [N, C, spatial...], not {}", x.type().text());
  const auto rank = static_cast<size_t>(x.rank() - 2);
  const auto list = [&](const int64_t* values, const Ints& otherwise) {
    if (values == nullptr) return otherwise;
    if (lists.rank != rank)
      fail("the window has {} axes, but {} has {} spatial ones", lists.rank, x.type().text(), rank);
    return Ints(values, values + rank);
  };
  const Ints size = extent.empty() ? list(lists.extent, {}) : extent;
  if (size.empty()) fail("the window needs an extent");
  const Ints before = list(lists.before, Ints(rank, 0));
  return {size, list(lists.stride, Ints(rank, 1)), list(lists.dilation, Ints(rank, 1)), to_shape(before),
          to_shape(list(lists.after, before))};
}

Type input_type(const kiln_port& port) {
  Type type{given_dtype(port.dtype), {}};
  for (const int64_t size : given_shape(port.shape, port.rank)) {
    const char* name = port.dim_names != nullptr ? port.dim_names[type.rank()] : nullptr;
    if (size < 0 && (name == nullptr || *name == 0)) fail("axis {} is open, and needs a name", type.rank());
    type.shape.push_back(size < 0 ? Dim::symbol(name) : size);
  }
  return type;
}

Value elementwise(std::string_view function, std::vector<Value> operands) {
  const Fn fn = function == "relu" ? Fn::max : fn_named(function);
  if (fn <= Fn::cast) fail("\"{}\" is no elementwise function", function);
  const size_t wanted = function == "relu" ? 1 : arity(fn);
  if (operands.size() != wanted) fail("the number of operands must be {}, not {}", wanted, operands.size());
  if (function == "relu") operands.push_back(scalar(operands[0], 0));
  return kiln::apply(fn, operands);
}

Shape reshaped_shape(Value x, const Ints& sizes) {
  Shape shape;
  for (const int64_t size : sizes) {
    if (size < -1 || std::ranges::count(sizes, -1) > 1) fail("[{}] is no shape", join(sizes, ", "));
    shape.push_back(size == 0 ? x.dim(axis_of(x, std::ssize(shape))) : std::abs(size));
  }
  if (const auto rest = std::ranges::find(sizes, -1); rest != sizes.end()) {
    const std::optional<Dim> left = exact_quotient(product(x.shape()), product(shape));
    if (!left) fail("{} does not divide into [{}]", x.type().text(), join(sizes, ", "));
    shape[rest - sizes.begin()] = *left;
  }
  return shape;
}

void check_port_name(const std::vector<Port>& ports, const std::string& name) {
  if (name.empty() || std::ranges::count(ports, name, &Port::name) > 0) {
    fail("the name \"{}\" is empty or taken; choose another", name);
  }
}

}  // namespace

kiln_status kiln_set_scope(kiln_network* network, const char* scope) {
  return guarded([&] {
    const std::string text = given_text(scope, "scope");
    editable(network).scope = text.empty() ? text : text + '/';
  });
}

kiln_status kiln_add_input(kiln_network* network, const kiln_port* port, kiln_value* y) {
  return add_layer(network, "input", y, [&] {
    const Port input{given_text(given_struct(port, "port").name, "name"), input_type(*port)};
    check_port_name(inputs_of(*network->graph), input.name);
    network->graph->stamp.clear();
    const Value value = network->graph->add(Input{input.name, input.type});
    network->ports.add(KILN_INPUT, input);
    return value;
  });
}

kiln_status kiln_add_output(kiln_network* network, const char* name, kiln_value x) {
  return guarded([&] {
    Graph& graph = *editable(network).graph;
    const Output output{given_text(name, "name"), value_in(network, x)};
    check_port_name(outputs_of(graph), output.name);
    graph.outputs.push_back(output);
    network->ports.add(KILN_OUTPUT, {output.name, output.value.type()});
  });
}

kiln_status kiln_add_constant(kiln_network* network, const kiln_tensor* tensor, kiln_value* y) {
  return add_layer(network, "constant", y, [&] {
    const Tensor value = given_tensor(given_struct(tensor, "tensor"));
    network->graph->stamp.clear();
    return constant(*network->graph, value);
  });
}

kiln_status kiln_add_elementwise(kiln_network* network, const char* function, const kiln_value* operands, size_t count,
                                 kiln_value* y) {
  return add_layer(network, function, y, [&] { return elementwise(function, values_in(network, operands, count)); });
}

kiln_status kiln_add_cast(kiln_network* network, kiln_value x, kiln_dtype dtype, kiln_value* y) {
  return add_layer(network, "cast", y, [&] { return cast(value_in(network, x), given_dtype(dtype)); });
}

kiln_status kiln_add_conv(kiln_network* network, kiln_value x, kiln_value weights, const kiln_window* window,
                          int64_t groups, kiln_value* y) {
  return add_layer(network, "conv", y, [&] {
    const Value data = value_in(network, x), filters = value_in(network, weights);
    if (filters.rank() < 3 || filters.rank() != data.rank() || !is_static(filters.shape())) {
      fail("the weights for {} must be [F, C / groups, extent...], not {}", data.type().text(), filters.type().text());
    }
    const Ints extent = evaluate(Shape(filters.shape().begin() + 2, filters.shape().end()));
    return network->graph->add(Conv{window_over(data, window, extent), groups}, {data, filters});
  });
}

kiln_status kiln_add_pool(kiln_network* network, const char* kind, kiln_value x, const kiln_window* window,
                          kiln_value* y) {
  return add_layer(network, "pool", y, [&] {
    const Value data = value_in(network, x);
    const auto chosen = kind_named<Pool::Kind, 2>(given_text(kind, "kind"), {"max", "mean"});
    return network->graph->add(Pool{chosen, window_over(data, window, {})}, {data});
  });
}

kiln_status kiln_add_matmul(kiln_network* network, kiln_value a, kiln_value b, kiln_value* y) {
  return add_layer(network, "matmul", y, [&] { return matmul(value_in(network, a), value_in(network, b)); });
}

kiln_status kiln_add_reduce(kiln_network* network, const char* kind, kiln_value x, const int64_t* axes, size_t count,
                            kiln_value* y) {
  return add_layer(network, "reduce", y, [&] {
    const Value data = value_in(network, x);
    const auto chosen = kind_named<Reduce::Kind, 7>(given_text(kind, "kind"),
                                                    {"sum", "mean", "product", "max", "min", "arg_max", "arg_min"});
    return kiln::reduce(chosen, data, axes_of(data, axes, count));
  });
}

kiln_status kiln_add_softmax(kiln_network* network, kiln_value x, int64_t axis, kiln_value* y) {
  return add_layer(network, "softmax", y, [&] {
    const Value data = value_in(network, x);
    return network->graph->add(Softmax{axis_of(data, axis)}, {data});
  });
}

kiln_status kiln_add_norm(kiln_network* network, kiln_value x, const int64_t* axes, size_t count, double epsilon,
                          kiln_value* y) {
  return add_layer(network, "norm", y, [&] {
    const Value data = value_in(network, x);
    Norm norm{axes_of(data, axes, count), epsilon};
    std::ranges::sort(norm.axes);
    return network->graph->add(norm, {data});
  });
}

kiln_status kiln_add_reshape(kiln_network* network, kiln_value x, const int64_t* shape, size_t rank, kiln_value* y) {
  return add_layer(network, "reshape", y, [&] {
    const Value data = value_in(network, x);
    return reshape(data, reshaped_shape(data, given_shape(shape, rank)));
  });
}

kiln_status kiln_add_transpose(kiln_network* network, kiln_value x, const int64_t* order, size_t rank, kiln_value* y) {
  return add_layer(network, "transpose", y, [&] {
    const Value data = value_in(network, x);
    return transpose(data, axes_of(data, order, rank));
  });
}

kiln_status kiln_add_slice(kiln_network* network, kiln_value x, int64_t axis, int64_t start, int64_t length,
                           kiln_value* y) {
  return add_layer(network, "slice", y, [&] {
    const Value data = value_in(network, x);
    const int64_t along = axis_of(data, axis);
    if (start < 0 || length < 0) fail("the start and the length must not be negative");
    network->graph->require(Check::Relation::at_most, Dim(start) + length, data.dim(along),
                            strf("the slice must end inside axis {} of {}", along, data.type().text()));
    return slice(data, along, start, length);
  });
}

kiln_status kiln_add_concat(kiln_network* network, const kiln_value* parts, size_t count, int64_t axis, kiln_value* y) {
  return add_layer(network, "concat", y, [&] {
    const std::vector<Value> values = values_in(network, parts, count);
    return concat(values, axis_of(values[0], axis));
  });
}

kiln_status kiln_add_gather(kiln_network* network, kiln_value x, kiln_value indices, int64_t axis, kiln_value* y) {
  return add_layer(network, "gather", y, [&] {
    const Value data = value_in(network, x);
    return network->graph->add(Gather{axis_of(data, axis)}, {data, value_in(network, indices)});
  });
}

kiln_status kiln_add_plugin(kiln_network* network, const char* domain, const char* name, const kiln_value* inputs,
                            size_t input_count, const kiln_attribute* attributes, size_t attribute_count,
                            kiln_value* outputs, size_t output_count) {
  return add_layer(network, name, outputs, [&] {
    const auto definition = plugin::find({}, domain != nullptr ? domain : "", name);
    if (!definition) fail("no such plugin is registered");
    PluginUse use = use_of(definition);
    for (const kiln_attribute& each : given_list(attributes, attribute_count, "attributes")) {
      if (each.kind < KILN_NUMBERS || each.kind > KILN_TENSOR) fail("{} is no kiln_attribute_kind", each.kind);
      use.attributes.push_back(
          {given_text(each.name, "name"), static_cast<PluginAttribute::Kind>(each.kind), given_tensor(each)});
    }
    Values operands;
    for (const kiln_value id : given_list(inputs, input_count, "inputs")) {
      operands.push_back(id == -1 ? Value() : value_in(network, id));
    }
    Foresight foresight(*network->graph);
    // Each layer has a foresight of its own, and the sizes that they measure need different names.
    for (const Node& node : network->graph->nodes()) {
      const auto* result = std::get_if<Result>(&node.op);
      for (size_t i = 0; result != nullptr && i < result->measured.size(); ++i) foresight.new_symbol(any_count);
    }
    const Values results = import_plugin(foresight, std::move(use), operands, output_count);
    if (output_count == 0 || results.size() < output_count) fail("its shape rule gives {} outputs", results.size());
    for (size_t i = 0; i < output_count; ++i) outputs[i] = results[i].id();
    return results[0];
  });
}
