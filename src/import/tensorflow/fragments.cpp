#include "import/tensorflow/fragments.h"

#include <algorithm>
#include <utility>

#include "import/fallback/wire_format.h"
#include "import/protobuf.h"
#include "import/tensorflow/tensors.h"

namespace kiln::tensorflow {
namespace {

using protobuf::bytes_field;
using protobuf::integer_field;

std::string attribute_field(std::string_view name, const std::string& value) {
  return bytes_field(5, bytes_field(1, name) + bytes_field(2, value));
}

std::string shape_message(const Shape& shape) {
  return join(shape, "",
              [](const Dim& size) { return bytes_field(2, integer_field(1, size.is_constant() ? size.value() : -1)); });
}

std::string dtype_field(DType dtype) { return attribute_field("dtype", integer_field(6, type_number(dtype))); }
std::string shape_field(const Shape& shape) { return attribute_field("shape", bytes_field(7, shape_message(shape))); }

std::string node_field(const std::string& name, std::string_view op, const std::string& rest) {
  return bytes_field(1, bytes_field(1, name) + bytes_field(2, op) + rest);
}

/// Without TensorFlow's notes to itself, which name other nodes, devices and sizes that may no longer hold.
std::string attribute_fields(std::string_view node) {
  return join(protobuf::repeated(node, 5), "", [](std::string_view entry) {
    return protobuf::text_field(entry, 1).starts_with('_') ? "" : bytes_field(5, entry);
  });
}

class GraphDialect final : public Dialect {
 public:
  explicit GraphDialect(const Model& model) : bytes_(model.bytes), producer_(model.producer) {
    for (const auto& [name, function] : model.functions) functions_.emplace_back(name, function.encoded);
  }

  std::string input(const std::string& name, const Type& type) const override {
    return node_field(name, "Placeholder", dtype_field(type.dtype) + shape_field(type.shape));
  }

  std::string constant(const std::string& name, const Tensor& value) const override {
    const std::string tensor = integer_field(1, type_number(value.dtype())) +
                               bytes_field(2, shape_message(to_shape(value.shape()))) +
                               bytes_field(4, value.bytes().view());
    return node_field(name, "Const", dtype_field(value.dtype()) + attribute_field("value", bytes_field(8, tensor)));
  }

  /// With every function whose name occurs in the nodes or in another such function.
  std::string model(const std::string& nodes, const std::string& data,
                    const std::vector<std::string>& /*outputs*/) const override {
    std::string library;
    auto left = functions_;
    for (Names callers{nodes}; !callers.empty();) {
      const std::string_view caller = callers.back();
      callers.pop_back();
      std::erase_if(left, [&](const auto& function) {
        if (caller.find(function.first) == std::string_view::npos) return false;
        library += bytes_field(1, callers.emplace_back(function.second));
        return true;
      });
    }
    return data + nodes + bytes_field(2, library) + bytes_field(4, integer_field(1, producer_));
  }

 private:
  Blob bytes_;
  int64_t producer_;
  std::vector<std::pair<std::string_view, std::string_view>> functions_;
};

}  // namespace

std::unique_ptr<Dialect> dialect_for(const Model& model) { return std::make_unique<GraphDialect>(model); }

Fragment fragment_of(const NodeDef& node, const std::set<int>& ports) {
  Fragment fragment;
  fragment.outputs.resize(*ports.rbegin() + 1);
  for (const int port : ports) fragment.outputs[port] = strf("{}:{}", node.name, port);
  fragment.write = [node](const std::vector<std::string>& operands, const std::string& prefix) {
    return protobuf::decoded("TensorFlow model", [&] {
      std::string inputs;
      for (size_t i = 0; i < operands.size(); ++i) {
        inputs +=
            bytes_field(3, i < node.inputs.size() ? operands[i] : "^" + operands[i].substr(0, operands[i].find(':')));
      }
      return node_field(prefix + std::string(node.name), node.op, inputs + attribute_fields(node.encoded));
    });
  };
  return fragment;
}

Fragment variable_fragment(Value value) {
  const auto write = [type = value.type()](const std::vector<std::string>& operands, const std::string& prefix) {
    const std::string name = prefix + "variable";
    const std::string shared_name = attribute_field("shared_name", bytes_field(2, name));
    return node_field(name, "VarHandleOp", dtype_field(type.dtype) + shape_field(type.shape) + shared_name) +
           node_field(prefix + "fill", "AssignVariableOp",
                      bytes_field(3, name) + bytes_field(3, operands[0]) + dtype_field(type.dtype));
  };
  return {.operands = {{value}}, .outputs = {"variable", "fill"}, .write = write};
}

}  // namespace kiln::tensorflow
