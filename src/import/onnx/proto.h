// The parts of onnx.proto that matter for inference. Every view points into the model's bytes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "import/inputs.h"

namespace kiln::onnx {

/// Bounds graphs inside graphs, and calls inside functions.
inline constexpr int deepest_nesting = 64;

using Names = std::vector<std::string_view>;
struct GraphProto;

struct Attribute {
  enum class Kind : uint8_t { undefined, real, integer, text, tensor, graph, reals, integers, texts, sparse = 11 };
  std::string_view name;
  std::string_view refers_to;  ///< In a function: the caller's attribute that gives the value.
  Kind kind = Kind::undefined;
  std::string_view bytes;  ///< A text, or an encoded TensorProto or SparseTensorProto.
  std::vector<double> reals;
  Ints integers;
  Names texts;
  std::shared_ptr<const GraphProto> graph;
  std::string_view encoded;
};

struct NodeProto {
  std::string_view name, op, domain, overload;
  Names inputs, outputs;  ///< An empty name is a gap.
  Names captures;         ///< What its subgraphs read from outside.
  std::vector<Attribute> attributes;
  std::string_view encoded;

  /// Its inputs, then its captures.
  Names names_read() const;
};

struct ValueInfo {
  std::string_view name;
  bool is_tensor = false;
  int64_t element_type = 0;
  std::optional<std::vector<DeclaredAxis>> axes;
};

struct Initializer {
  std::string_view name;
  std::string_view tensor;  ///< Encoded, so that one that is never used is never read.
  bool is_sparse = false;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<Initializer> initializers;
  std::vector<ValueInfo> inputs;
  Names outputs;
  std::vector<ValueInfo> declared_outputs;  ///< Not of a function.
  Names declared_values;                    ///< Encoded, since only a check of the model reads them.
};

struct Function {
  std::string_view name, domain, overload;
  int64_t opset = 0;
  GraphProto body;
  std::vector<Attribute> defaults;
};

struct Model {
  int64_t opset = 0;  ///< Of the default domain; 0 if the model names none.
  GraphProto graph;
  std::vector<Function> functions;
};

struct TensorProto {
  std::string_view name;
  int64_t element_type = 0;
  Ints shape;
  /// The elements, in one of four forms. Packed floats count as raw: their encoding is the same.
  std::string_view raw;
  std::vector<double> reals;
  Ints integers;
  bool is_external = false;
  std::string_view location, offset, length;
};

struct SparseTensorProto {
  std::string_view values, indices;  ///< Encoded.
  Ints shape;
};

/// These fail if the bytes are damaged. The default domain comes as "".
Model read_model(std::string_view bytes);
TensorProto read_tensor(std::string_view bytes);
SparseTensorProto read_sparse_tensor(std::string_view bytes);
ValueInfo read_declaration(std::string_view bytes);

}  // namespace kiln::onnx
