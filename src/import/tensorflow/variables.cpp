#include "import/tensorflow/variables.h"

#include <algorithm>
#include <charconv>

#include "core/files.h"
#include "core/words.h"
#include "import/formulas.h"
#include "import/inputs.h"
#include "import/tensorflow/tensors.h"

namespace kiln::tensorflow {
namespace {

std::string prefix_for(const Model& model, const ModelSource& source, const std::string& weights) {
  if (!weights.empty()) {
    std::string prefix = checkpoint_prefix(weights);
    if (!prefix.empty()) return prefix;
    fail(
        "--weights names {}, where there is no checkpoint; give its prefix, as in model.ckpt-100, one of its files, or "
        "its folder",
        weights);
  }
  if (source.folder.empty() || model.container == Container::graph) return "";
  return checkpoint_prefix(model.container == Container::saved_model ? source.folder + "/variables" : source.name);
}

Edge behind_identities(const NodeList& body, Edge edge) {
  constexpr int most_steps = 16;
  for (int step = 0; step < most_steps && body.nodes[edge.node].op == "Identity"; ++step) {
    if (!body.nodes[edge.node].inputs.empty()) edge = body.nodes[edge.node].inputs[0];
  }
  return edge;
}

/// The strings of a constant input; none if it is anything else.
Names strings_at(const NodeList& body, const NodeDef& node, size_t input) {
  const Attribute* value =
      input < node.inputs.size() ? body.nodes[node.inputs[input].node].attribute("value") : nullptr;
  return value != nullptr ? read_tensor(value->tensor).texts : Names{};
}

/// The region is the whole shape, then a space, then "start,length" or "-" for each axis.
Value part_of(Value whole, std::string_view region) {
  std::string_view rest = region.substr(region.rfind(' ') + 1);
  for (int axis = 0; axis < whole.rank() && !rest.empty(); ++axis) {
    const std::string_view extent = rest.substr(0, rest.find(':'));
    rest.remove_prefix(std::min(rest.size(), extent.size() + 1));
    if (extent == "-") continue;
    int32_t start = -1;
    int32_t length = -1;
    const char* end = extent.data() + extent.size();
    const char* comma = std::from_chars(extent.data(), end, start).ptr;
    if (comma != end) std::from_chars(comma + 1, end, length);
    whole = slice(whole, axis, start, length);
  }
  return whole;
}

}  // namespace

Variables::Variables(const Model& model, const ModelSource& source, const ImportOptions& options)
    : model_(model), may_make_up_(options.only_structure) {
  if (std::ranges::none_of(model.graph.nodes, is_variable)) {
    if (!options.weights.empty())
      fail("the graph is frozen: it holds its weights, and has no variables; leave out --weights");
    return;
  }
  const std::string prefix = prefix_for(model, source, options.weights);
  if (prefix.empty()) return;
  checkpoint_.emplace(prefix, [&source](const std::string& path) {
    if (source.on_external_file) source.on_external_file(path);
    return map_file(path);
  });
  const std::optional<Edge> restore = model.graph.find(model.restore_op);
  follow_restores(model.graph, restore ? needed_in_order(model.graph, {restore->node}) : all_nodes(model.graph), {}, 0);
}

void Variables::follow_restores(const NodeList& body, const std::vector<int>& nodes,
                                const std::vector<const NodeDef*>& arguments, int depth) {
  constexpr int deepest_call = 8;
  const auto variable_at = [&](Edge edge) -> const NodeDef* {
    if (depth == 0) return &body.nodes[edge.node];
    return edge.node < std::ssize(arguments) ? arguments[edge.node] : nullptr;
  };
  std::map<int, std::pair<Names, Names>> lists;
  for (const int index : nodes) {
    const NodeDef& node = body.nodes[index];
    if (const Function* function = model_.callee(node)) {
      if (depth == deepest_call || !followed_.insert(function).second) continue;
      std::vector<const NodeDef*> passed(node.inputs.size());
      std::ranges::transform(node.inputs, passed.begin(), variable_at);
      passed.resize(function->arguments);
      follow_restores(function->body, all_nodes(function->body), passed, depth + 1);
    }
    if (!is_among(node.op, "Assign AssignVariableOp") || node.inputs.size() != 2) continue;
    const Edge from = behind_identities(body, node.inputs[1]);
    const NodeDef& restore = body.nodes[from.node];
    if (!is_among(restore.op, "Restore RestoreSlice RestoreV2")) continue;
    if (!lists.contains(from.node)) lists[from.node] = {strings_at(body, restore, 1), strings_at(body, restore, 2)};
    const auto& [keys, regions] = lists.at(from.node);
    // A constant leaves out the elements that repeat its last.
    const auto of_port = [&](const Names& list) {
      return std::string(list.empty() ? "" : list[std::min<size_t>(from.port, list.size() - 1)]);
    };
    if (checkpoint_->contains(of_port(keys))) {
      saved_.try_emplace(variable_at(node.inputs[0]), Saved{of_port(keys), of_port(regions)});
    }
  }
}

Variables::Saved Variables::saved_as(const NodeDef& variable) const {
  if (const auto found = saved_.find(&variable); found != saved_.end()) return found->second;
  if (const std::string name(variable.name); checkpoint_->contains(name)) return {name, ""};
  fail("the variable \"{}\" is not in the checkpoint {}, which has {}; give the checkpoint that belongs to this graph",
       variable.name, checkpoint_->prefix(), list_names(checkpoint_->keys()));
}

Value Variables::value_of(const NodeDef& variable, Graph& graph) {
  const Attribute* type = variable.attribute("dtype");
  const Attribute* shape = variable.attribute("shape");
  const DType dtype = dtype_of(type != nullptr && !type->types.empty() ? type->types[0] : 0);
  const Ints sizes = shape != nullptr && !shape->shapes.empty() ? shape->shapes[0].value_or(Ints{-1}) : Ints{-1};
  const bool sized = std::ranges::find(sizes, -1) == sizes.end();
  if (!checkpoint_) {
    if (may_make_up_ && sized) return zeros(graph, dtype, to_shape(sizes));
    fail("the variable \"{}\" needs its value from a checkpoint; {}give that with --weights", variable.name,
         model_.container == Container::saved_model ? "put the folder \"variables\" beside the model, or " : "");
  }
  const Saved saved = saved_as(variable);
  if (!loaded_.contains(saved.key)) loaded_[saved.key] = checkpoint_->load(saved.key);
  const Value value = part_of(constant(graph, loaded_.at(saved.key)), saved.region);
  // The oldest graphs give no axes for a shape that they do not know.
  if (value.dtype() != dtype || (sized && !sizes.empty() && value.shape() != to_shape(sizes))) {
    fail(
        "the variable \"{}\" is {} in the graph, but {} in the checkpoint {}; give the checkpoint that belongs to this "
        "graph",
        variable.name, Type{dtype, to_shape(sizes)}.text(), value.type().text(), checkpoint_->prefix());
  }
  return value;
}

}  // namespace kiln::tensorflow
