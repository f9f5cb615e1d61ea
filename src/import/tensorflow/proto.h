// The parts of TensorFlow's messages that matter for inference. Every view points into the model's bytes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/tensor.h"

namespace kiln::tensorflow {

using Names = std::vector<std::string_view>;
/// -1 for an open size; absent if not even the rank is known.
using StoredShape = std::optional<Ints>;

/// One value, or a list of them.
struct Attribute {
  std::string_view name;
  Names texts;
  Ints integers;  ///< Booleans too.
  std::vector<double> reals;
  Ints types;
  std::vector<StoredShape> shapes;
  std::string_view tensor;  ///< Encoded, so that one that is never used is never read.
  std::string_view function;
  bool is_parameter = false;  ///< The caller of its function gives the value.
};

/// One output of a node of the same body.
struct Edge {
  int node = 0;
  int port = 0;
  auto operator<=>(const Edge&) const = default;
};

struct NodeDef {
  std::string_view name, op;
  std::vector<Edge> inputs;
  std::vector<int> after;  ///< The nodes of its control inputs.
  std::vector<Attribute> attributes;
  std::string_view encoded;

  /// Null if there is none.
  const Attribute* attribute(std::string_view key) const;
};

/// The graph, or a function, whose first nodes then stand for its arguments.
struct NodeList {
  std::vector<NodeDef> nodes;
  std::unordered_map<std::string_view, int> by_name;

  /// Of "name" or "name:1".
  std::optional<Edge> find(std::string_view tensor) const;
  /// Without ":0".
  std::string name_of(Edge edge) const;
};

struct Function {
  NodeList body;
  size_t arguments = 0;
  Names result_names;
  std::vector<Edge> results;
  std::vector<int> effects;  ///< The nodes that run even if no result needs them.
  std::string_view encoded;
};

struct NamedEdge {
  std::string name;
  Edge edge;
};

struct Signature {
  std::vector<NamedEdge> inputs, outputs;  ///< In the order of their names.
};

enum class Container : uint8_t { graph, meta_graph, saved_model };

struct Model {
  Blob bytes;  ///< In binary form.
  Container container = Container::graph;
  int64_t producer = 0;  ///< The version of the graph's format; 0 if the file gives none.
  NodeList graph;
  std::map<std::string_view, Function> functions;
  std::map<std::string_view, Signature> signatures;
  std::string_view restore_op;  ///< Of the saver; may be empty.

  /// The function that a node calls, if it is a plain call.
  const Function* callee(const NodeDef& node) const;
};

/// What the binary form holds, by its first bytes.
std::optional<Container> container_of(std::string_view bytes);
/// Takes the binary or the text form. Fails if it is damaged.
Model read_model(const Blob& bytes);
StoredShape read_shape(std::string_view bytes);

std::vector<int> all_nodes(const NodeList& body);
/// The nodes that `roots` need, each after its inputs. The search ends at the edges in `cut`.
std::vector<int> needed_in_order(const NodeList& body, const std::vector<int>& roots,
                                 const std::vector<Edge>& cut = {});

}  // namespace kiln::tensorflow
