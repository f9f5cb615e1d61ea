// Walks a model's graphs and functions, and hands each node to its importer.
#include "import/onnx/translate.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "import/onnx/operators.h"
#include "import/onnx/order.h"
#include "import/onnx/weights.h"

namespace kiln::onnx {
namespace {

/// Functions that call each other can multiply a small file's nodes without end.
constexpr int64_t most_inlined_nodes = 500'000;

using Nodes = std::vector<const NodeProto*>;

/// What all the scopes of one model share.
struct Translation {
  const Model& model;
  Graph& graph;
  Weights weights;
  Foresight foresight{graph};
  int64_t node_count = 0;

  const Function* function_for(const NodeProto& node) const {
    const auto found = std::ranges::find_if(model.functions, [&](const Function& function) {
      return function.name == node.op && function.domain == node.domain && function.overload == node.overload;
    });
    return found == model.functions.end() ? nullptr : &*found;
  }
};

const Operator* importer_for(const NodeProto& node) { return node.domain.empty() ? find_operator(node.op) : nullptr; }

/// Names every unknown operator at once, those in the functions that the nodes call too.
void expect_known_operators(const Translation& translation, Nodes nodes) {
  std::map<std::string, std::vector<std::string>> unknown;
  std::set<const Function*> entered;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const NodeProto& node = *nodes[i];
    if (importer_for(node) != nullptr) continue;
    const Function* function = translation.function_for(node);
    if (function == nullptr) {
      unknown[node.domain.empty() ? std::string(node.op) : strf("{}.{}", node.domain, node.op)].emplace_back(
          name_of(node));
    } else if (entered.insert(function).second) {
      for (const NodeProto* inner : needed_in_order(function->body, function->body.outputs)) nodes.push_back(inner);
    }
  }
  if (unknown.empty()) return;
  std::string lines;
  for (const auto& [op, names] : unknown) {
    lines +=
        strf("\n  {}, in node \"{}\"{}", op, names[0], names.size() == 1 ? "" : strf(" and {} more", names.size() - 1));
  }
  fail(
      "{} not supported:{}\n  hint: export the model with the operators in docs/operators.md, or stop before these "
      "nodes with --output",
      unknown.size() == 1 ? "an operator is" : strf("{} operators are", unknown.size()), lines);
}

/// The names of one graph, or of one call of a function.
class Scope final : public Surroundings {
 public:
  explicit Scope(Translation& translation) : translation_(translation), opset_(translation.model.opset) {}

  Graph& graph() override { return translation_.graph; }
  Foresight& foresight() override { return translation_.foresight; }
  int64_t opset() const override { return opset_; }
  Tensor load(std::string_view encoded) override { return translation_.weights.load(encoded); }

  Values inline_graph(const GraphProto& body) override {
    Scope inner = nested();
    inner.outer_ = this;
    inner.arguments_ = arguments_;
    return inner.run(body, body.outputs);
  }

  void define(std::string_view name, Value value) {
    if (!values_.emplace(name, value).second) fail("the tensor \"{}\" is defined twice; export the model again", name);
    // Names inside a function or a branch need not be unique in the model, so only the top level's are kept.
    if (depth_ > 0) return;
    std::vector<std::string>& names = value.node().names;
    if (names.empty() || names.back() != name) names.emplace_back(name);
  }

  Values run(const GraphProto& body, const Names& outputs) {
    for (const Initializer& initializer : body.initializers) initializers_[initializer.name] = initializer.tensor;
    const Nodes nodes = needed_in_order(body, outputs);
    expect_known_operators(translation_, nodes);
    wanted_.insert(outputs.begin(), outputs.end());
    for (const NodeProto* node : nodes) {
      wanted_.insert(node->inputs.begin(), node->inputs.end());
      wanted_.insert(node->captures.begin(), node->captures.end());
    }
    wanted_.erase("");

    for (const NodeProto* node : nodes) {
      try {
        add(*node);
      } catch (const Failure& failure) {
        throw failure.within(strf("node \"{}\" ({}, opset {})", name_of(*node), node->op, opset_));
      }
    }
    Values results;
    for (const std::string_view name : outputs) {
      results.push_back(find(name));
      if (!results.back()) fail("the output \"{}\" has no value; export the model again", name);
    }
    return results;
  }

 private:
  Scope nested() {
    if (depth_ >= deepest_nesting)
      fail("calls are nested more than {} deep; a function must not call itself", deepest_nesting);
    Scope inner(translation_);
    inner.opset_ = opset_;
    inner.depth_ = depth_ + 1;
    inner.prefix_ = graph().stamp.at(0)->name + "/";
    return inner;
  }

  /// Null for a gap.
  Value find(std::string_view name) {
    if (name.empty()) return {};
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    if (const auto found = initializers_.find(name); found != initializers_.end()) {
      const Value value = constant(graph(), load(found->second));
      value.node().origin.clear();
      define(name, value);
      return value;
    }
    if (outer_ != nullptr) return outer_->find(name);
    fail("nothing in the model makes the tensor \"{}\"; export the model again", name);
  }

  Attributes attributes_of(const NodeProto& node) const {
    Attributes attributes;
    for (const Attribute& attribute : node.attributes) {
      if (attribute.refers_to.empty()) {
        attributes.emplace_back(attribute.name, &attribute);
      } else if (const auto given = std::ranges::find(arguments_, attribute.refers_to, &Attributes::value_type::first);
                 given != arguments_.end()) {
        attributes.emplace_back(attribute.name, given->second);
      }
    }
    return attributes;
  }

  void add(const NodeProto& node) {
    const int64_t position = translation_.node_count++;
    if (position > most_inlined_nodes + std::ssize(translation_.model.graph.nodes)) {
      fail("the model's functions expand to more than {} nodes; split the model", most_inlined_nodes);
    }
    graph().stamp = {
        std::make_shared<SourceNode>(SourceNode{prefix_ + std::string(name_of(node)), std::string(node.op), position})};
    Values inputs;
    for (const std::string_view name : node.inputs) inputs.push_back(find(name));
    std::vector<bool> wanted;
    for (const std::string_view name : node.outputs) wanted.push_back(wanted_.contains(name));

    Values results;
    if (const Operator* importer = importer_for(node)) {
      if (opset_ < 1) fail("the model names no opset, so the file may be cut short; export or download it again");
      Call call(*this, std::move(inputs), attributes_of(node), wanted);
      results = (*importer)(call);
      call.expect_all_read();
    } else {
      results = call_function(*translation_.function_for(node), inputs, attributes_of(node));
    }
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (!wanted[i]) continue;
      if (i >= results.size() || !results[i]) {
        fail("output {} (\"{}\") is not supported; export the model without it", i, node.outputs[i]);
      }
      define(node.outputs[i], foresight().settled(results[i]));
    }
  }

  Values call_function(const Function& function, Values inputs, Attributes arguments) {
    const std::vector<ValueInfo>& parameters = function.body.inputs;
    if (inputs.size() > parameters.size())
      fail("the function takes {} inputs, not {}", parameters.size(), inputs.size());
    inputs.resize(parameters.size());
    Scope inner = nested();
    if (function.opset != 0) inner.opset_ = function.opset;
    inner.arguments_ = std::move(arguments);
    for (const Attribute& attribute : function.defaults) inner.arguments_.emplace_back(attribute.name, &attribute);
    for (size_t i = 0; i < inputs.size(); ++i) inner.define(parameters[i].name, inputs[i]);
    return inner.run(function.body, function.body.outputs);
  }

  Translation& translation_;
  int64_t opset_;
  int depth_ = 0;
  Scope* outer_ = nullptr;
  std::string prefix_;    ///< Of its nodes' names.
  Attributes arguments_;  ///< Of the function's call, then the function's defaults.
  std::unordered_map<std::string_view, Value> values_;
  std::unordered_map<std::string_view, std::string_view> initializers_;
  std::unordered_set<std::string_view> wanted_;
};

void add_model_inputs(const GraphProto& body, const ImportOptions& options, Scope& scope) {
  // Old files list every weight as an input too.
  std::unordered_set<std::string_view> weights;
  for (const Initializer& initializer : body.initializers) weights.insert(initializer.name);
  Names names;
  std::vector<DeclaredInput> declared;
  for (const ValueInfo& input : body.inputs) {
    const std::string name(input.name);
    if (weights.contains(name) && !options.constants.contains(name)) continue;
    try {
      if (!input.is_tensor) fail("only tensors are supported, not sequences, maps or optionals; export it as tensors");
      declared.push_back({name, dtype_of(input.element_type), input.axes});
    } catch (const Failure& failure) {
      throw failure.within(strf("input \"{}\"", name));
    }
    names.push_back(input.name);
  }
  const Values values = add_inputs(scope.graph(), std::move(declared), options);
  for (size_t i = 0; i < values.size(); ++i) scope.define(names[i], values[i]);
}

void expect_tensor(const GraphProto& body, std::string_view wanted) {
  Names names = body.outputs;
  for (const NodeProto& node : body.nodes) names.insert(names.end(), node.outputs.begin(), node.outputs.end());
  for (const ValueInfo& input : body.inputs) names.push_back(input.name);
  for (const Initializer& initializer : body.initializers) names.push_back(initializer.name);
  if (!wanted.empty() && std::ranges::find(names, wanted) != names.end()) return;
  std::vector<std::string> similar;
  for (const std::string_view name : std::set(names.begin(), names.end())) {
    if (name.find(wanted) != std::string_view::npos) similar.emplace_back(name);
  }
  fail("--output names \"{}\", but the model has no such tensor; its outputs are {}{}", wanted,
       list_names({body.outputs.begin(), body.outputs.end()}),
       similar.empty() ? "" : strf("\n  hint: it has {}", list_names(similar)));
}

Names chosen_outputs(const GraphProto& body, const ImportOptions& options) {
  for (const std::string& name : options.outputs) expect_tensor(body, name);
  Names outputs = options.outputs.empty() ? body.outputs : Names(options.outputs.begin(), options.outputs.end());
  std::unordered_set<std::string_view> seen;
  std::erase_if(outputs, [&](std::string_view name) { return !seen.insert(name).second; });
  if (outputs.empty()) fail("the model has no outputs; name a tensor with --output");
  return outputs;
}

}  // namespace

const Operator* find_operator(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Operator*> all;
    for (const Family family :
         {elementwise_operators(), source_operators(), movement_operators(), indexing_operators(), scatter_operators(),
          selection_operators(), running_operators(), reduction_operators(), product_operators(), window_operators(),
          resize_operators(), sampling_operators(), attention_operators(), quantize_operators(), signal_operators()}) {
      for (const Operator& each : family) all[each.name()] = &each;
    }
    return all;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

void translate(const ModelSource& source, const ImportOptions& options, const Log& log, Graph& graph) {
  const Model model = read_model(source.bytes.view());
  if (model.opset > newest_opset) {
    log.warning(strf("{}: opset {} is newer than Kiln, so its operators are read as those of opset {}", source.name,
                     model.opset, newest_opset));
  }
  Translation translation{model, graph, Weights(source)};
  Scope scope(translation);
  add_model_inputs(model.graph, options, scope);
  const Names names = chosen_outputs(model.graph, options);
  const Values values = scope.run(model.graph, names);
  for (size_t i = 0; i < names.size(); ++i) graph.outputs.push_back({std::string(names[i]), values[i]});
}

}  // namespace kiln::onnx
