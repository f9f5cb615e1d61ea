// The portable graph. Nodes are only ever appended, so their order is topological; a rewrite builds a new graph.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/ops.h"

namespace kiln {

class Graph;
struct Node;

/// A node of the user's model.
struct SourceNode {
  std::string name;
  std::string op;
  int64_t position = 0;  ///< In the model; orders and identifies source nodes.
};

/// The user's nodes that something came from, in the model's order.
using Origin = std::vector<std::shared_ptr<const SourceNode>>;
Origin merged(const Origin& a, const Origin& b);
/// `node "conv1" (Conv)`, with a count of any others.
std::string describe(const Origin& origin);

/// The result of a node. Valid while its graph lives.
class Value {
 public:
  Value() = default;
  explicit Value(Node* node) : node_(node) {}
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Value&) const = default;

  Node& node() const { return *node_; }
  Graph& graph() const;
  int id() const;
  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  /// A negative axis counts from the end.
  const Dim& dim(int64_t axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }
  Value input(size_t number) const;

  /// The node's operator, if it is a T.
  template <class T>
  const T* as() const;
  const Tensor* constant() const { return as<Constant>() != nullptr ? &as<Constant>()->value : nullptr; }

 private:
  Node* node_ = nullptr;
};

/// What a build has learnt or been told about a node's result. It is set on a simplified graph, and a plan keeps it.
struct Numerics {
  /// Why the result stays in FP32 whatever the precision. From `tolerance` on the node also computes in full FP32, and
  /// what it reads is at least an `operand`. Plans store these numbers: only append.
  enum class Keep : uint8_t { none, operand, overflow, underflow, tolerance, pinned };
  Keep keep = Keep::none;
  /// Of the finite elements over all samples. `least > greatest` if none were seen.
  float least = 1, greatest = 0;
  /// Whether an INT8 build gives this product bytes, and else why not. Plans store these numbers: only append.
  enum class Int8 : uint8_t { none, chosen, unsupported, thin, kept, unmeasured, outliers, tolerance, slower };
  Int8 int8 = Int8::none;
  /// Not 0 for bytes that stand for the floats of its `names`: those are about `step` times the bytes.
  float step = 0;

  bool computes_in_fp32() const { return keep >= Keep::tolerance; }
  bool measured() const { return least <= greatest; }
  float magnitude() const { return greatest > -least ? greatest : -least; }
};

struct Node {
  Graph* graph = nullptr;
  int id = 0;  ///< Its position in the graph.
  Op op;
  std::vector<Value> inputs;
  Type type;
  Origin origin;
  std::vector<std::string> names;  ///< The user's tensors that the result still equals.
  Numerics numerics{};
};

/// What a shape rule could not prove, to be tested when shapes are set.
struct Check {
  enum class Relation : uint8_t { equal, at_most };
  Relation relation = Relation::equal;
  Dim left, right;
  std::string need;  ///< As in "inputs must agree on axis 2".
  Origin origin;

  /// Fails on an overflow or a division by 0.
  bool holds(const Bindings& sizes) const;
  /// The message for sizes at which it does not hold. `causes` tells where those came from.
  std::string complaint(const Bindings& sizes, std::string_view causes) const;
};

struct Output {
  std::string name;
  Value value;
};

/// Makes a graph only the start of its model: the value of its one output decides ranks or axes of the rest, which can
/// be imported once that value is among `ImportOptions::answers`.
struct Question {
  std::string why;  ///< Names the node, and what it needs.
  /// The whole model's outputs, with their declared types.
  std::vector<std::pair<std::string, DType>> outputs;
};

class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;  // Nodes point back at it.
  Graph& operator=(const Graph&) = delete;

  /// Runs the shape rule and stamps the node with `stamp`. A failure lists the inputs; the caller names the node.
  Value add(Op op, std::vector<Value> operands = {});
  /// Fails if it can never hold, and records it if it may not.
  void require(Check::Relation relation, const Dim& left, const Dim& right, std::string_view need);
  /// Fails, naming the node and the sizes behind it, if a check does not hold.
  void test_checks(const Bindings& sizes) const;

  const std::deque<Node>& nodes() const { return nodes_; }
  Value value(int id) const { return Value(const_cast<Node*>(&nodes_.at(id))); }
  /// The Input nodes, in the order they were added.
  const std::vector<Value>& inputs() const { return inputs_; }
  /// The symbols in the inputs' shapes.
  std::map<std::string, Interval> symbols() const;
  std::string text() const;

  std::vector<Output> outputs;
  std::vector<Check> checks;
  Origin stamp;
  std::optional<Question> question;

 private:
  std::deque<Node> nodes_;
  std::vector<Value> inputs_;
};

/// What a shape rule sees.
class Inference {
 public:
  Inference(Graph& graph, const std::vector<Value>& inputs) : graph_(graph), inputs_(inputs) {}

  size_t count() const { return inputs_.size(); }
  void expect_count(size_t least, size_t greatest) const;
  const Type& operator[](size_t number) const { return inputs_.at(number).type(); }
  const Op& op_of(size_t number) const { return inputs_.at(number).node().op; }
  /// The simpler of two sizes that must be equal.
  Dim same(const Dim& a, const Dim& b, std::string_view need);
  /// As `same`, but a size of exactly 1 gives way.
  Dim broadcast(const Dim& a, const Dim& b, std::string_view need);
  void at_most(const Dim& a, const Dim& b, std::string_view need);

 private:
  Graph& graph_;
  const std::vector<Value>& inputs_;
};

inline Graph& Value::graph() const { return *node_->graph; }
inline int Value::id() const { return node_->id; }
inline const Type& Value::type() const { return node_->type; }
inline Value Value::input(size_t number) const { return node_->inputs.at(number); }

template <class T>
const T* Value::as() const {
  return std::get_if<T>(&node_->op);
}

}  // namespace kiln
