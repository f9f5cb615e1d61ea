#include "import/onnx/fragments.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "import/fallback/wire_format.h"
#include "import/onnx/weights.h"
#include "import/protobuf.h"

namespace kiln::onnx {
namespace {

using protobuf::bytes_field;
using protobuf::integer_field;
using protobuf::rewritten;
using Change = std::optional<std::string>;
using EncodedAttributes = std::map<std::string_view, std::string_view>;

/// Copies messages under other names, with the values of a function's arguments and of external data written in.
class Transcriber {
 public:
  Transcriber(const ModelSource& source, std::string prefix) : weights_(source), prefix_(std::move(prefix)) {}

  std::map<std::string_view, std::string> given_names;
  /// Null to keep references to a function's arguments.
  const EncodedAttributes* arguments = nullptr;

  std::string node(std::string_view message) {
    return rewritten(message, [&](uint32_t number, std::string_view bytes) -> Change {
      if (number == 1 || number == 2) return bytes_field(number, renamed(bytes));
      if (number == 3) return bytes_field(number, prefix_ + std::string(bytes));
      if (number != 5) return std::nullopt;
      const std::string_view reference = protobuf::text_field(bytes, 21);
      if (reference.empty() || arguments == nullptr) return bytes_field(5, attribute(bytes, bytes));
      return arguments->contains(reference) ? bytes_field(5, attribute(arguments->at(reference), bytes)) : "";
    });
  }

  std::string tensor(std::string_view message) {
    const TensorProto proto = read_tensor(message);
    std::string result = rewritten(message, [&](uint32_t number, std::string_view bytes) -> Change {
      if (number == 8) return bytes_field(8, renamed(bytes));
      return number == 13 ? Change("") : std::nullopt;
    });
    if (!proto.is_external) return result;
    return result + integer_field(14, 0) + bytes_field(9, weights_.external_data(proto).view());
  }

  std::string sparse_tensor(std::string_view message) {
    return rewritten(message, [&](uint32_t number, std::string_view bytes) {
      return number <= 2 ? Change(bytes_field(number, tensor(bytes))) : std::nullopt;
    });
  }

 private:
  std::string renamed(std::string_view name) const {
    if (const auto found = given_names.find(name); found != given_names.end()) return found->second;
    return name.empty() ? "" : prefix_ + std::string(name);
  }

  /// With the name of `named`.
  std::string attribute(std::string_view message, std::string_view named) {
    return rewritten(message, [&](uint32_t number, std::string_view bytes) -> Change {
      if (number == 1) return bytes_field(1, protobuf::text_field(named, 1));
      if (number == 5 || number == 10) return bytes_field(number, tensor(bytes));
      return number == 6 ? Change(bytes_field(6, subgraph(bytes))) : std::nullopt;
    });
  }

  std::string subgraph(std::string_view message) {
    return rewritten(message, [&](uint32_t number, std::string_view bytes) -> Change {
      if (number == 1) return bytes_field(1, node(bytes));
      if (number == 5) return bytes_field(5, tensor(bytes));
      if (number == 15) return bytes_field(15, sparse_tensor(bytes));
      if (number < 11 || number > 13) return std::nullopt;
      return bytes_field(number, rewritten(bytes, [&](uint32_t part, std::string_view name) {
                           return part == 1 ? Change(bytes_field(1, renamed(name))) : std::nullopt;
                         }));
    });
  }

  Weights weights_;
  std::string prefix_;
};

std::string declaration(uint32_t field, const std::string& name, const Type& type) {
  const std::string axes = join(type.shape, "", [](const Dim& size) {
    return bytes_field(1, size.is_constant() ? integer_field(1, size.value()) : bytes_field(2, size.text()));
  });
  const std::string tensor = integer_field(1, element_type_of(type.dtype)) + bytes_field(2, axes);
  return bytes_field(field, bytes_field(1, name) + bytes_field(2, bytes_field(1, tensor)));
}

class OnnxDialect final : public Dialect {
 public:
  explicit OnnxDialect(const ModelSource& source) : source_(source) {}

  std::string input(const std::string& name, const Type& type) const override { return declaration(11, name, type); }

  std::string constant(const std::string& name, const Tensor& value) const override {
    return bytes_field(5, join(value.shape(), "", [](int64_t size) { return integer_field(1, size); }) +
                              integer_field(2, element_type_of(value.dtype())) + bytes_field(8, name) +
                              bytes_field(9, value.bytes().view()));
  }

  std::string model(const std::string& nodes, const std::string& data,
                    const std::vector<std::string>& outputs) const override {
    // A release that is older than the file may well run its operators, so the piece claims no more than it needs.
    constexpr int64_t ir_version = 10;
    const std::string ends =
        join(outputs, "", [](const std::string& name) { return bytes_field(12, bytes_field(1, name)); });
    return integer_field(1, ir_version) + bytes_field(7, nodes + bytes_field(2, "piece") + data + ends) +
           protobuf::decoded("ONNX model", [&] { return surroundings_of(nodes); });
  }

 private:
  /// The opsets, and every function whose name occurs in the nodes or in another such function.
  std::string surroundings_of(std::string nodes) const {
    std::string fields;
    std::set<std::string_view> domains;
    const auto add_opsets = [&](std::string_view message, uint32_t number) {
      for (const std::string_view opset : protobuf::repeated(message, number)) {
        if (domains.insert(protobuf::text_field(opset, 1)).second) fields += bytes_field(8, opset);
      }
    };
    add_opsets(source_.bytes.view(), 8);
    Names functions = protobuf::repeated(source_.bytes.view(), 25);
    for (const std::string_view function : functions) add_opsets(function, 9);
    const auto is_called = [&](std::string_view function) {
      return nodes.find(bytes_field(4, protobuf::text_field(function, 1))) != std::string::npos;
    };
    Transcriber transcriber(source_, "");
    for (auto next = functions.end(); (next = std::ranges::find_if(functions, is_called)) != functions.end();) {
      fields += bytes_field(25, rewritten(*next, [&](uint32_t number, std::string_view bytes) {
                              return number == 7 ? Change(bytes_field(7, transcriber.node(bytes))) : std::nullopt;
                            }));
      nodes += *next;
      functions.erase(next);
    }
    return fields;
  }

  const ModelSource& source_;
};

}  // namespace

std::unique_ptr<Dialect> dialect_for(const ModelSource& source) { return std::make_unique<OnnxDialect>(source); }

std::string output_declaration(const std::string& name, const Type& type) { return declaration(12, name, type); }

Fragment::Writer node_writer(const ModelSource& source, const NodeProto& node, const Attributes& arguments) {
  const Names read = node.names_read();
  EncodedAttributes values;
  for (const auto& [name, attribute] : arguments) values.emplace(name, attribute->encoded);
  return [&source, read, values, encoded = node.encoded](const std::vector<std::string>& operands,
                                                         const std::string& prefix) {
    Transcriber transcriber(source, prefix);
    transcriber.arguments = &values;
    for (size_t i = 0; i < read.size(); ++i) transcriber.given_names[read[i]] = operands[i];
    return bytes_field(1, protobuf::decoded("ONNX model", [&] { return transcriber.node(encoded); }));
  };
}

Fragment::Writer initializer_writer(const ModelSource& source, const Initializer& initializer) {
  return [&source, initializer](const std::vector<std::string>& /*operands*/, const std::string& prefix) {
    Transcriber transcriber(source, prefix);
    return initializer.is_sparse ? bytes_field(15, transcriber.sparse_tensor(initializer.tensor))
                                 : bytes_field(5, transcriber.tensor(initializer.tensor));
  };
}

}  // namespace kiln::onnx
