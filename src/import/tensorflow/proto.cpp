#include "import/tensorflow/proto.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include "core/words.h"
#include "import/protobuf.h"
#include "import/tensorflow/text_form.h"

namespace kiln::tensorflow {
namespace {

using protobuf::Fields;
using protobuf::repeated;
using protobuf::text_field;

constexpr std::string_view save_it_again = "so the file is damaged or cut short; save or download it again";

/// An AttrValue and its list have the same numbers for what both can hold.
void read_values(std::string_view bytes, Attribute& attribute, bool in_list) {
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
      case 1: in_list ? void() : read_values(field.bytes(), attribute, true); break;
      case 2: attribute.texts.push_back(field.bytes()); break;
      case 3:
      case 5: field.append_to(attribute.integers); break;
      case 4: field.append_to(attribute.reals); break;
      case 6: field.append_to(attribute.types); break;
      case 7: attribute.shapes.push_back(read_shape(field.bytes())); break;
      case 8: attribute.tensor = field.bytes(); break;
      case 9: attribute.is_parameter = !in_list; break;
      case 10: attribute.function = text_field(field.bytes(), 1); break;
      default: break;
    }
  }
}

void add_to_body(NodeList& body, NodeDef node) {
  if (node.name.empty() || node.op.empty()) fail("a node has no name or no operator, {}", save_it_again);
  if (!body.by_name.emplace(node.name, static_cast<int>(body.nodes.size())).second) {
    fail("two nodes are named \"{}\"; save the model again", node.name);
  }
  body.nodes.push_back(std::move(node));
}

/// Returns its inputs, which may name later nodes.
Names read_node_into(NodeList& body, std::string_view bytes) {
  NodeDef node{.encoded = bytes};
  Names inputs;
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1) node.name = field.bytes();
    if (field.number() == 2) node.op = field.bytes();
    if (field.number() == 3) inputs.push_back(field.bytes());
    if (field.number() != 5) continue;
    const std::string_view entry = field.bytes();
    node.attributes.push_back({.name = text_field(entry, 1)});
    read_values(text_field(entry, 2), node.attributes.back(), false);
  }
  add_to_body(body, std::move(node));
  return inputs;
}

/// Where the outputs of this name begin among all those of a node.
int first_port(const Model& model, std::string_view op, std::string_view output) {
  if (const auto found = model.functions.find(op); found != model.functions.end()) {
    const Names& names = found->second.result_names;
    return static_cast<int>(std::ranges::find(names, output) - names.begin());
  }
  if (is_among(output, "batch_mean indices output_true value_index argmax selected_scores")) return 1;
  if (output == "valid_outputs") return op == "NonMaxSuppressionV4" ? 1 : 2;
  return output == "batch_variance" || output.starts_with("reserve_space") ? 2 : 0;
}

/// A function's nodes say "node:output:0" where the graph's say "node:0".
Edge linked(const Model& model, const NodeList& body, std::string_view name, std::string_view reader) {
  const size_t first = name.find(':');
  const size_t last = name.rfind(':');
  std::optional<Edge> edge =
      body.find(first == last ? std::string(name) : strf("{}{}", name.substr(0, first), name.substr(last)));
  if (!edge) fail("\"{}\" reads \"{}\", which no node makes, {}", reader, name, save_it_again);
  if (first != last) {
    edge->port += first_port(model, body.nodes[edge->node].op, name.substr(first + 1, last - first - 1));
  }
  return *edge;
}

void link_nodes(const Model& model, NodeList& body, const std::vector<Names>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    NodeDef& node = body.nodes[i];
    for (const std::string_view name : inputs[i]) {
      name.starts_with('^') ? node.after.push_back(linked(model, body, name.substr(1), node.name).node)
                            : node.inputs.push_back(linked(model, body, name, node.name));
    }
  }
}

void read_function_body(const Model& model, std::string_view bytes, Function& function) {
  const std::string_view name = text_field(text_field(bytes, 1), 1);
  NodeList body;
  for (const std::string_view argument : repeated(text_field(bytes, 1), 2)) {
    add_to_body(body, {.name = text_field(argument, 1), .op = "_Arg"});
  }
  function.arguments = body.nodes.size();
  std::vector<Names> inputs(function.arguments);
  for (const std::string_view node : repeated(bytes, 3)) inputs.push_back(read_node_into(body, node));
  link_nodes(model, body, inputs);

  std::map<std::string_view, std::string_view> returned;
  for (const std::string_view entry : repeated(bytes, 4)) returned[text_field(entry, 1)] = text_field(entry, 2);
  function.results.clear();
  for (const std::string_view result : function.result_names) {
    function.results.push_back(linked(model, body, returned[result], name));
  }
  function.effects.clear();
  for (const std::string_view entry : repeated(bytes, 6)) {
    function.effects.push_back(linked(model, body, text_field(entry, 2), name).node);
  }
  function.body = std::move(body);
}

void read_graph_def(std::string_view bytes, Model& model) {
  std::vector<Names> inputs;
  for (const std::string_view node : repeated(bytes, 1)) inputs.push_back(read_node_into(model.graph, node));
  if (inputs.empty()) fail("its graph has no nodes, {}", save_it_again);
  link_nodes(model, model.graph, inputs);
  for (Fields field(text_field(bytes, 4)); field.next();) {
    if (field.number() == 1) model.producer = field.integer();
  }
  std::vector<std::pair<std::string_view, Function*>> functions;
  for (const std::string_view encoded : repeated(text_field(bytes, 2), 1)) {
    const std::string_view header = text_field(encoded, 1);
    Function& function = model.functions[text_field(header, 1)] = {.encoded = encoded};
    for (const std::string_view result : repeated(header, 3)) function.result_names.push_back(text_field(result, 1));
    functions.emplace_back(encoded, &function);
  }
  for (const auto& [encoded, function] : functions) read_function_body(model, encoded, *function);
}

/// So that "output_10" comes after "output_2".
std::string sort_key(const NamedEdge& port) {
  constexpr size_t digits = 20;
  const size_t stem = port.name.find_last_not_of("0123456789") + 1;
  return std::string(port.name).insert(stem, digits - std::min(digits, port.name.size() - stem), '0');
}

/// Sparse and ragged tensors have no name of their own, and are left out.
std::vector<NamedEdge> read_ports(const Model& model, const Names& entries) {
  std::vector<NamedEdge> ports;
  for (const std::string_view entry : entries) {
    const std::string_view key = text_field(entry, 1);
    const std::string_view tensor = text_field(text_field(entry, 2), 1);
    if (!tensor.empty()) ports.push_back({std::string(key), linked(model, model.graph, tensor, key)});
  }
  std::ranges::sort(ports, {}, sort_key);
  return ports;
}

void read_meta_graph(std::string_view bytes, Model& model) {
  read_graph_def(text_field(bytes, 2), model);
  model.restore_op = text_field(text_field(bytes, 3), 3);
  for (const std::string_view entry : repeated(bytes, 5)) {
    const std::string_view name = text_field(entry, 1);
    if (name.starts_with("__saved_model")) continue;
    const std::string_view signature = text_field(entry, 2);
    model.signatures[name] = {read_ports(model, repeated(signature, 1)), read_ports(model, repeated(signature, 2))};
  }
}

/// The one for serving, or else the one with the fewest tags, which is the plain one of a TensorFlow Hub module.
std::string_view graph_to_serve(std::string_view saved_model) {
  const Names graphs = repeated(saved_model, 2);
  if (graphs.empty()) fail("it holds no graph, {}", save_it_again);
  return std::ranges::min(graphs, {}, [](std::string_view graph) {
    const Names tags = repeated(text_field(graph, 1), 4);
    return std::pair(std::ranges::find(tags, "serve") == tags.end(), tags.size());
  });
}

/// What follows the tag and the length of a field of bytes, which may be cut short.
std::string_view after_header(std::string_view field) {
  size_t end = 1;
  while (end < field.size() && static_cast<signed char>(field[end]) < 0) ++end;
  return field.substr(std::min(end + 1, field.size()));
}

/// Whether a message starts as a NodeDef does: with a name, and then an operator.
bool starts_as_node(std::string_view message) {
  if (!message.starts_with('\n')) return false;
  const std::string_view name = after_header(message);
  const auto next = std::ranges::find_if(name, [](unsigned char c) { return c <= ' '; });
  const std::string_view rest = name.substr(next - name.begin());
  if (next == name.begin() || !rest.starts_with('\x12')) return false;
  const std::string_view op = after_header(rest);
  return !op.empty() && (std::isalpha(static_cast<unsigned char>(op[0])) != 0 || op[0] == '_');
}

bool starts_as_graph(std::string_view message) {
  return message.starts_with('\n') && starts_as_node(after_header(message));
}

/// By its information, which starts with a version, a list of operators or a tag; or by its graph.
bool starts_as_meta_graph(std::string_view message) {
  if (message.starts_with('\x12')) return starts_as_graph(after_header(message));
  if (!message.starts_with('\n')) return false;
  const std::string_view information = after_header(message);
  if (information.starts_with('\x12') && after_header(information).starts_with('\n')) return true;
  try {
    Fields field(message);
    return field.next() && field.next() && field.number() == 2 && starts_as_graph(field.bytes());
  } catch (const protozero::exception&) {
    return false;
  }
}

}  // namespace

const Attribute* NodeDef::attribute(std::string_view key) const {
  const auto found = std::ranges::find(attributes, key, &Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

std::optional<Edge> NodeList::find(std::string_view tensor) const {
  const size_t colon = tensor.find(':');
  const auto found = by_name.find(tensor.substr(0, colon));
  if (found == by_name.end()) return std::nullopt;
  if (colon == std::string_view::npos) return Edge{found->second};
  uint16_t port = 0;
  return parses_as(tensor.substr(colon + 1), port) ? std::optional(Edge{found->second, port}) : std::nullopt;
}

std::string NodeList::name_of(Edge edge) const {
  return edge.port == 0 ? std::string(nodes[edge.node].name) : strf("{}:{}", nodes[edge.node].name, edge.port);
}

const Function* Model::callee(const NodeDef& node) const {
  const Attribute* named =
      node.op == "PartitionedCall" || node.op == "StatefulPartitionedCall" ? node.attribute("f") : nullptr;
  const auto found = functions.find(named != nullptr ? named->function : node.op);
  return found == functions.end() ? nullptr : &found->second;
}

StoredShape read_shape(std::string_view bytes) {
  Ints sizes;
  for (Fields field(bytes); field.next();) {
    if (field.number() == 3 && field.integer() != 0) return std::nullopt;
    if (field.number() != 2) continue;
    sizes.push_back(0);
    for (Fields axis(field.bytes()); axis.next();) {
      if (axis.number() == 1) sizes.back() = std::max<int64_t>(axis.integer(), -1);
    }
  }
  return sizes;
}

std::optional<Container> container_of(std::string_view bytes) {
  if (starts_as_graph(bytes)) return Container::graph;
  if (starts_as_meta_graph(bytes)) return Container::meta_graph;
  if (bytes.starts_with("\x08\x01")) bytes.remove_prefix(2);
  if (bytes.starts_with('\x12') && starts_as_meta_graph(after_header(bytes))) return Container::saved_model;
  return std::nullopt;
}

Model read_model(const Blob& bytes) {
  const std::optional<Container> of_text = container_of_text(bytes.view());
  Model model{.bytes = of_text ? Blob::copy_of(binary_form(bytes.view(), *of_text)) : bytes,
              .container = of_text ? *of_text : container_of(bytes.view()).value_or(Container::graph)};
  protobuf::decoded("TensorFlow model", [&] {
    const std::string_view all = model.bytes.view();
    if (model.container == Container::graph) return read_graph_def(all, model);
    read_meta_graph(model.container == Container::saved_model ? graph_to_serve(all) : all, model);
  });
  return model;
}

std::vector<int> all_nodes(const NodeList& body) {
  std::vector<int> nodes(body.nodes.size());
  std::iota(nodes.begin(), nodes.end(), 0);
  return nodes;
}

std::vector<int> needed_in_order(const NodeList& body, const std::vector<int>& roots, const std::vector<Edge>& cut) {
  enum class Mark : uint8_t { unseen, open, done };
  std::vector<Mark> marks(body.nodes.size());
  std::vector<int> order;
  // Without recursion, since a chain may be as long as the model.
  for (std::vector<int> pending(roots.rbegin(), roots.rend()); !pending.empty();) {
    const int at = pending.back();
    if (marks[at] != Mark::unseen) {
      if (std::exchange(marks[at], Mark::done) == Mark::open) order.push_back(at);
      pending.pop_back();
      continue;
    }
    marks[at] = Mark::open;
    const NodeDef& node = body.nodes[at];
    if (node.op.ends_with("NextIteration")) continue;  // The one cycle that a graph may have.
    const auto visit = [&](int input) {
      if (marks[input] == Mark::open)
        fail("node \"{}\" depends on itself, in a cycle; save the model again", node.name);
      if (marks[input] == Mark::unseen) pending.push_back(input);
    };
    for (size_t i = node.inputs.size(); i-- > 0;) {
      if (std::ranges::find(cut, node.inputs[i]) == cut.end()) visit(node.inputs[i].node);
    }
    for (const int input : node.after) {
      if (std::ranges::find(cut, Edge{input}) == cut.end()) visit(input);
    }
  }
  return order;
}

}  // namespace kiln::tensorflow
