#include "import/tensorflow/ends.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "core/words.h"
#include "import/tensorflow/tensors.h"

namespace kiln::tensorflow {
namespace {

constexpr std::string_view shape_readers = "Shape ShapeN Size Rank ZerosLike OnesLike";
constexpr std::string_view weighted_layers =
    "Conv2D Conv3D DepthwiseConv2dNative Conv2DBackpropInput MatMul BatchMatMul BatchMatMulV2 Einsum";
constexpr std::string_view loss_operators =
    "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits CTCLoss L2Loss InTopK InTopKV2";

bool mentions(std::string_view text, std::initializer_list<std::string_view> words) {
  const std::string lower = lower_case(text);
  return std::ranges::any_of(words, [&](std::string_view word) { return lower.find(word) != std::string::npos; });
}

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('/') + 1); }

bool is_named_as_labels(std::string_view name) {
  return mentions(last_part(name), {"label", "target", "truth", "y_true"}) || last_part(name) == "y_";
}

/// What follows the scope "gradients" or "gradients_1" in a name; empty if it has none.
std::string_view within_gradients(std::string_view name) {
  for (size_t slash = name.find('/'); slash != std::string_view::npos; slash = name.find('/')) {
    const std::string_view scope = name.substr(0, slash);
    name.remove_prefix(slash + 1);
    const std::string_view stem = scope.substr(0, scope.find_last_not_of("_0123456789") + 1);
    if (stem == "gradients" || stem == "gradient_tape") return name;
  }
  return "";
}

bool is_optimiser(std::string_view op) {
  if (op.starts_with("Resource")) op.remove_prefix(8);
  return op.starts_with("Apply") || op.starts_with("SparseApply");
}

bool is_housekeeping(std::string_view op) {
  return op.starts_with("Assign") || op.starts_with("Save") || op.starts_with("Restore") ||
         op.starts_with("QueueEnqueue") || op.ends_with("Summary") || op.ends_with("SummaryV2") ||
         is_among(op, "Assert NoOp PrintV2 MergeV2Checkpoints ScatterAdd ScatterSub ScatterUpdate");
}

class OutputFinder {
 public:
  explicit OutputFinder(const Model& model)
      : nodes_(model.graph.nodes), inlets_(inlets_of(model)), facts_(nodes_.size()) {
    order_ = needed_in_order(model.graph, all_nodes(model.graph));
    for (size_t i = 0; i < inlets_.size(); ++i) inlet_bits_[inlets_[i].edge] = uint64_t{1} << std::min<size_t>(i, 63);
    trace();
    tell_data_from_labels();
  }

  LikelyOutputs find(const NodeList& graph) const {
    LikelyOutputs likely{.set_training_aside = trains_ || labels_ != 0};
    std::set<Edge> candidates;
    std::vector<bool> leads_on(nodes_.size());
    for (const int at : order_ | std::views::reverse) {
      for (const Edge input : nodes_[at].inputs) {
        if (is_loss(at) && is_forward(input.node)) {
          candidates.insert(prediction_behind(input, labels_ == 0));
          likely.certain = likely.certain && labels_ != 0;
        }
        if (is_loss(at) || (is_forward(at) && (has_gradient(at) || leads_on[at]))) leads_on[input.node] = true;
      }
    }
    for (const int at : order_) {
      if (!is_forward(at) || is_among(nodes_[at].op, "Switch RefSwitch Exit")) continue;
      if (has_gradient(at) && !leads_on[at]) {  // A loss that needs no labels.
        candidates.insert(prediction_behind({at}, true));
        likely.certain = false;
      } else if (!facts_[at].is_read) {
        for (int port = 0; port < port_count(nodes_[at]); ++port) candidates.insert({at, port});
      }
    }
    std::vector<int> inner;
    for (const Edge edge : candidates) {
      for (const Edge input : nodes_[edge.node].inputs) inner.push_back(input.node);
    }
    for (const int at : needed_in_order(graph, inner)) {
      if (facts_[at].is_read) std::erase_if(candidates, [&](Edge edge) { return edge.node == at; });
    }
    for (const Edge edge : candidates) likely.tensors.push_back({graph.name_of(edge), edge});
    likely.certain = likely.certain && !candidates.empty() && (candidates.size() == 1 || !trains_);
    return likely;
  }

 private:
  /// Also stands for what the graph reads by itself, from files or queues.
  static constexpr uint64_t last_bit = uint64_t{1} << 63;

  struct Facts {
    uint64_t sources = 0;  ///< The inlets whose values reach it, a bit each.
    bool is_read = false;
    bool is_aside = false;  ///< It trains, saves or reports, or follows from something that does.
    bool follows_loss = false;
  };

  static int port_count(const NodeDef& node) {
    if (const Attribute* types = node.attribute("Tout")) return static_cast<int>(types->types.size());
    const Attribute* count = node.attribute(node.op == "Unpack" ? "num" : "num_split");
    if (count != nullptr && !count->integers.empty())
      return static_cast<int>(std::clamp<int64_t>(count->integers[0], 0, 1024));
    return node.op == "TopKV2" ? 2 : 1;
  }

  uint64_t sources_of(Edge edge) const {
    const auto inlet = inlet_bits_.find(edge);
    return facts_[edge.node].sources | (inlet != inlet_bits_.end() ? inlet->second : 0);
  }

  void trace() {
    for (const int at : order_) {
      const NodeDef& node = nodes_[at];
      Facts& facts = facts_[at];
      size_t aside = 0;
      for (const Edge input : node.inputs) {
        facts_[input.node].is_read = true;
        aside += facts_[input.node].is_aside ? 1 : 0;
        facts.follows_loss = facts.follows_loss || facts_[input.node].follows_loss;
        if (!is_among(node.op, shape_readers)) facts.sources |= sources_of(input);
      }
      if (node.op.starts_with("Decode") || node.op.starts_with("QueueDequeue")) facts.sources |= data_ = last_bit;
      for (const int input : node.after) facts_[input].is_read = facts_[input].is_read || node.op != "NoOp";
      const std::string_view gradient = within_gradients(node.name);
      const size_t end = gradient.rfind("_grad/");
      if (end != std::string_view::npos) differentiated_.insert(gradient.substr(0, end));
      const bool optimises = is_optimiser(node.op) || !gradient.empty();
      // One branch of a Merge may update statistics while the other only reads them.
      facts.is_aside =
          optimises || is_housekeeping(node.op) || (node.op == "Merge" ? aside == node.inputs.size() : aside > 0);
      facts.follows_loss = facts.follows_loss || is_among(node.op, loss_operators);
      trains_ = trains_ || is_optimiser(node.op) || end != std::string_view::npos || facts.follows_loss;
    }
  }

  /// Labels are what never reaches a layer with weights.
  void tell_data_from_labels() {
    uint64_t weighed = 0;
    for (const int at : order_) {
      if (!facts_[at].is_aside && is_among(nodes_[at].op, weighted_layers)) weighed |= facts_[at].sources;
    }
    uint64_t settings = 0;
    for (const Inlet& inlet : inlets_) {
      const uint64_t bit = inlet_bits_.at(inlet.edge);
      const bool is_label = weighed != 0 && (weighed & bit) == 0 && (trains_ || is_named_as_labels(inlet.name));
      if (inlet.is_setting()) {
        settings |= bit;
      } else {
        (is_label ? labels_ : data_) |= bit;
      }
    }
    if (data_ == 0) data_ = settings;
  }

  bool has_gradient(int at) const { return differentiated_.contains(nodes_[at].name); }
  bool is_loss(int at) const {
    return !facts_[at].is_aside && (facts_[at].follows_loss || (facts_[at].sources & labels_) != 0);
  }
  bool is_forward(int at) const { return !facts_[at].is_aside && !is_loss(at) && (facts_[at].sources & data_) != 0; }

  /// Whether the node only readies a prediction for a loss or a measure of accuracy.
  bool prepares(const NodeDef& node, bool below_logarithm, bool guessing) const {
    const std::string_view leaf = last_part(node.name);
    if (is_among(node.op, weighted_layers) || is_among(node.op, "BiasAdd Softmax Sigmoid")) return false;
    const std::string_view scope =
        last_part(node.name.substr(0, node.name.size() - std::min(node.name.size(), leaf.size() + 1)));
    if (mentions(scope, {"loss", "entropy", "accuracy", "metric"})) return true;
    if (guessing && is_among(node.op, "Mean Sum Square SquaredDifference Sub Abs Pow Sqrt Neg Log")) return true;
    // TensorFlow names a node after its operator, so any other name is one that the author cared for.
    const bool unnamed = lower_case(leaf).starts_with(lower_case(node.op.substr(0, 3))) || leaf.starts_with("clip_by");
    if (!unnamed) return false;
    if (is_among(node.op, "Log ArgMax Round Greater GreaterEqual Less Cast Neg Sum Square")) return true;
    return below_logarithm && is_among(node.op, "Add AddV2 Sub Maximum Minimum ClipByValue") &&
           std::ranges::any_of(node.inputs, [&](Edge input) { return nodes_[input.node].op == "Const"; });
  }

  Edge prediction_behind(Edge edge, bool guessing) const {
    bool below_logarithm = false;
    for (size_t steps = 0; steps < nodes_.size() && prepares(nodes_[edge.node], below_logarithm, guessing); ++steps) {
      const NodeDef& node = nodes_[edge.node];
      const auto input = std::ranges::find_if(node.inputs, [&](Edge each) { return is_forward(each.node); });
      if (input == node.inputs.end()) break;
      below_logarithm = below_logarithm || node.op == "Log";
      edge = *input;
    }
    return edge;
  }

  const std::vector<NodeDef>& nodes_;
  std::vector<Inlet> inlets_;
  std::vector<Facts> facts_;
  std::vector<int> order_;
  std::map<Edge, uint64_t> inlet_bits_;
  std::set<std::string_view> differentiated_;
  bool trains_ = false;
  uint64_t data_ = 0, labels_ = 0;
};

}  // namespace

bool Inlet::is_setting() const {
  if (shape) return shape->empty();
  return type_text(type) == "bool" || mentions(last_part(name), {"keep", "drop", "rate"});
}

Inlet inlet_at(const Model& model, Edge edge) {
  const NodeDef& node = model.graph.nodes[edge.node];
  Inlet inlet{.name = model.graph.name_of(edge), .edge = edge, .has_default = node.op == "PlaceholderWithDefault"};
  for (const std::string_view key :
       {"T", "Tparams", "Tout", "component_types", "output_types", "output_type", "out_type", "DstT", "dtype"}) {
    const Attribute* types = node.attribute(key);
    if (types != nullptr && !types->types.empty())
      inlet.type = types->types[std::min<size_t>(edge.port, types->types.size() - 1)];
  }
  if (is_among(node.op, "DecodeJpeg DecodeBmp DecodeGif")) inlet.type = type_named("UINT8");
  if (is_among(node.op, "ResizeBilinear ResizeBicubic ResizeArea CropAndResize")) inlet.type = type_named("FLOAT");
  if (is_among(node.op, "Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalNot")) {
    inlet.type = type_named("BOOL");
  }
  for (const std::string_view key : {"output_shapes", "shape"}) {
    const Attribute* shapes = node.attribute(key);
    if (shapes != nullptr && edge.port < std::ssize(shapes->shapes)) inlet.shape = shapes->shapes[edge.port];
  }
  // Before version 22, no axes meant that the shape is not known.
  if (model.producer > 0 && model.producer < 22 && inlet.shape == Ints{} && !inlet.has_default) inlet.shape.reset();
  return inlet;
}

std::vector<Inlet> inlets_of(const Model& model) {
  std::vector<Inlet> inlets;
  for (int at = 0; at < std::ssize(model.graph.nodes); ++at) {
    const NodeDef& node = model.graph.nodes[at];
    if (node.op.starts_with("Placeholder")) inlets.push_back(inlet_at(model, {at}));
    const Attribute* types = node.op == "IteratorGetNext" ? node.attribute("output_types") : nullptr;
    for (int port = 0; types != nullptr && port < std::ssize(types->types); ++port)
      inlets.push_back(inlet_at(model, {at, port}));
  }
  return inlets;
}

LikelyOutputs likely_outputs(const Model& model) { return OutputFinder(model).find(model.graph); }

}  // namespace kiln::tensorflow
