#include "import/onnx/proto.h"

#include <algorithm>
#include <unordered_set>

#include "import/protobuf.h"

namespace kiln::onnx {
namespace {

using protobuf::Fields;
using protobuf::find_field;
using protobuf::text_field;

std::string_view plain_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

void read_opset(std::string_view bytes, int64_t& opset) {
  if (!plain_domain(text_field(bytes, 1)).empty()) return;
  for (Fields field(bytes); field.next();) {
    if (field.number() == 2) opset = field.integer();
  }
}

DeclaredAxis read_axis(std::string_view bytes) {
  DeclaredAxis axis;
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1) axis.size = field.integer();
    if (field.number() == 2) axis.name = field.bytes();
  }
  // Some exporters put these on every open axis, and do not mean that they are equal.
  if (axis.name == "?" || axis.name == "None" || axis.name == "-1") axis.name.clear();
  return axis;
}

ValueInfo read_value_info(std::string_view bytes) {
  // An optional tensor is read as one that is always there.
  const std::string_view type = text_field(bytes, 2);
  const std::optional<std::string_view> optional = find_field(type, 9);
  const std::optional<std::string_view> tensor = find_field(optional ? text_field(*optional, 1) : type, 1);
  ValueInfo info{.name = text_field(bytes, 1), .is_tensor = tensor.has_value()};
  for (Fields field(tensor.value_or("")); field.next();) {
    if (field.number() == 1) info.element_type = field.integer();
    if (field.number() != 2) continue;
    auto& axes = info.axes.emplace();
    for (Fields axis(field.bytes()); axis.next();) {
      if (axis.number() == 1) axes.push_back(read_axis(axis.bytes()));
    }
  }
  return info;
}

void add_captures(const GraphProto& graph, Names& captures) {
  std::unordered_set<std::string_view> seen;
  for (const ValueInfo& input : graph.inputs) seen.insert(input.name);
  for (const Initializer& initializer : graph.initializers) seen.insert(initializer.name);
  for (const NodeProto& node : graph.nodes) seen.insert(node.outputs.begin(), node.outputs.end());
  const auto read = [&](const Names& names) {
    for (const std::string_view name : names) {
      if (seen.insert(name).second) captures.push_back(name);
    }
  };
  for (const NodeProto& node : graph.nodes) read(node.inputs), read(node.captures);
  read(graph.outputs);
}

GraphProto read_graph(std::string_view bytes, int depth);

Attribute read_attribute(std::string_view bytes, int depth) {
  using Kind = Attribute::Kind;
  Attribute attribute{.encoded = bytes};
  // The oldest files give no type, so the field that holds the value tells it.
  const auto holds = [&](Kind kind) {
    if (attribute.kind == Kind::undefined) attribute.kind = kind;
  };
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
      case 1: attribute.name = field.bytes(); break;
      case 2: field.append_to(attribute.reals), holds(Kind::real); break;
      case 3: field.append_to(attribute.integers), holds(Kind::integer); break;
      case 4: attribute.bytes = field.bytes(), holds(Kind::text); break;
      case 5: attribute.bytes = field.bytes(), holds(Kind::tensor); break;
      case 6:
        attribute.graph = std::make_shared<GraphProto>(read_graph(field.bytes(), depth + 1)), holds(Kind::graph);
        break;
      case 7: field.append_to(attribute.reals), holds(Kind::reals); break;
      case 8: field.append_to(attribute.integers), holds(Kind::integers); break;
      case 9: attribute.texts.push_back(field.bytes()), holds(Kind::texts); break;
      case 20: attribute.kind = static_cast<Kind>(std::clamp<int64_t>(field.integer(), 0, UINT8_MAX)); break;
      case 21: attribute.refers_to = field.bytes(); break;
      case 22: attribute.bytes = field.bytes(), holds(Kind::sparse); break;
      default: break;
    }
  }
  return attribute;
}

NodeProto read_node(std::string_view bytes, int depth) {
  NodeProto node{.encoded = bytes};
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
      case 1: node.inputs.push_back(field.bytes()); break;
      case 2: node.outputs.push_back(field.bytes()); break;
      case 3: node.name = field.bytes(); break;
      case 4: node.op = field.bytes(); break;
      case 5: node.attributes.push_back(read_attribute(field.bytes(), depth)); break;
      case 7: node.domain = plain_domain(field.bytes()); break;
      case 8: node.overload = field.bytes(); break;
      default: break;
    }
  }
  for (const Attribute& attribute : node.attributes) {
    if (attribute.graph) add_captures(*attribute.graph, node.captures);
  }
  return node;
}

GraphProto read_graph(std::string_view bytes, int depth) {
  if (depth > deepest_nesting) fail("graphs are nested more than {} deep; flatten the model", deepest_nesting);
  GraphProto graph;
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
      case 1: graph.nodes.push_back(read_node(field.bytes(), depth)); break;
      case 5: {
        const std::string_view tensor = field.bytes();
        graph.initializers.push_back({text_field(tensor, 8), tensor});
        break;
      }
      case 11: graph.inputs.push_back(read_value_info(field.bytes())); break;
      case 12: graph.outputs.push_back(graph.declared_outputs.emplace_back(read_value_info(field.bytes())).name); break;
      case 13: graph.declared_values.push_back(field.bytes()); break;
      case 15: {
        const std::string_view tensor = field.bytes();
        graph.initializers.push_back({text_field(text_field(tensor, 1), 8), tensor, true});
        break;
      }
      default: break;
    }
  }
  return graph;
}

Function read_function(std::string_view bytes) {
  Function function;
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
      case 1: function.name = field.bytes(); break;
      case 4: function.body.inputs.push_back({.name = field.bytes()}); break;
      case 5: function.body.outputs.push_back(field.bytes()); break;
      case 7: function.body.nodes.push_back(read_node(field.bytes(), 0)); break;
      case 9: read_opset(field.bytes(), function.opset); break;
      case 10: function.domain = plain_domain(field.bytes()); break;
      case 11: function.defaults.push_back(read_attribute(field.bytes(), 0)); break;
      case 12: function.body.declared_values.push_back(field.bytes()); break;
      case 13: function.overload = field.bytes(); break;
      default: break;
    }
  }
  return function;
}

void read_external_entry(std::string_view bytes, TensorProto& tensor) {
  const std::string_view key = text_field(bytes, 1);
  if (key == "location") tensor.location = text_field(bytes, 2);
  if (key == "offset") tensor.offset = text_field(bytes, 2);
  if (key == "length") tensor.length = text_field(bytes, 2);
}

template <class Read>
auto decoded(Read read) {
  return protobuf::decoded("ONNX model", read);
}

}  // namespace

Names NodeProto::names_read() const {
  Names names = inputs;
  names.insert(names.end(), captures.begin(), captures.end());
  return names;
}

Model read_model(std::string_view bytes) {
  return decoded([&] {
    Model model;
    bool has_graph = false;
    for (Fields field(bytes); field.next();) {
      switch (field.number()) {
        case 7: model.graph = read_graph(field.bytes(), 0), has_graph = true; break;
        case 8: read_opset(field.bytes(), model.opset); break;
        case 25: model.functions.push_back(read_function(field.bytes())); break;
        default: break;
      }
    }
    if (!has_graph)
      fail(
          "this is no ONNX model, or only the start of one: it holds no graph; export it again, as ONNX or from "
          "TensorFlow");
    return model;
  });
}

TensorProto read_tensor(std::string_view bytes) {
  return decoded([&] {
    TensorProto tensor;
    for (Fields field(bytes); field.next();) {
      switch (field.number()) {
        case 1: field.append_to(tensor.shape); break;
        case 2: tensor.element_type = field.integer(); break;
        case 4:
        case 10: field.is_packed() ? void(tensor.raw = field.bytes()) : field.append_to(tensor.reals); break;
        case 5:
        case 7:
        case 11: field.append_to(tensor.integers); break;
        case 8: tensor.name = field.bytes(); break;
        case 9: tensor.raw = field.bytes(); break;
        case 13: read_external_entry(field.bytes(), tensor); break;
        case 14: tensor.is_external = field.integer() == 1; break;
        default: break;
      }
    }
    return tensor;
  });
}

SparseTensorProto read_sparse_tensor(std::string_view bytes) {
  return decoded([&] {
    SparseTensorProto tensor{text_field(bytes, 1), text_field(bytes, 2), {}};
    for (Fields field(bytes); field.next();) {
      if (field.number() == 3) field.append_to(tensor.shape);
    }
    return tensor;
  });
}

ValueInfo read_declaration(std::string_view bytes) {
  return decoded([&] { return read_value_info(bytes); });
}

}  // namespace kiln::onnx
