// Walks a model's graphs and functions, and hands each node to its importer.
#include "import/onnx/translate.h"

#include <algorithm>
#include <exception>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "import/onnx/baked_sizes.h"
#include "import/onnx/coverage.h"
#include "import/onnx/fragments.h"
#include "import/onnx/operators.h"
#include "import/onnx/order.h"
#include "import/onnx/output_types.h"
#include "import/onnx/plugins.h"
#include "import/onnx/ports.h"
#include "import/onnx/weights.h"
#include "plugin/registry.h"

namespace kiln::onnx {
namespace {

/// Functions that call each other can multiply a small file's nodes without end.
constexpr int64_t most_inlined_nodes = 500'000;

using Nodes = std::vector<const NodeProto*>;

/// Only with a witness: a name is read whose node was not imported.
struct Unreached : std::exception {};

/// What all the scopes of one model share.
struct Translation {
  const Model& model;
  Weights weights;
  BakedSizes baked_sizes;
  const Log& log;
  const Plugins& plugins;
  const ModelSource& source;
  Fallback fallback;
  Witness* witness = nullptr;
  int64_t node_count = 0;
  std::vector<Remark> warnings;
  /// The failure under way is the whole model's, so not even a witness carries on.
  bool hopeless = false;
  std::set<const GraphProto*> looked_into;
  std::map<const Function*, int64_t> call_sizes;

  /// A witness is to learn what Kiln itself cannot run.
  bool falls_back() const { return witness == nullptr && fallback.is_open(); }

  const Function* function_for(const NodeProto& node) const {
    const auto found = std::ranges::find_if(model.functions, [&](const Function& function) {
      return function.name == node.op && function.domain == node.domain && function.overload == node.overload;
    });
    return found == model.functions.end() ? nullptr : &*found;
  }

  /// The nodes that a call is sure to expand to, or some number over the limit.
  int64_t size_of_call(const Function& function, int depth = 0) {
    const auto [size, fresh] = call_sizes.try_emplace(&function, 0);
    if (!fresh || depth > deepest_nesting) return size->second;
    int64_t total = 0;
    for (const NodeProto* node : needed_in_order(function.body, function.body.outputs)) {
      const Function* inner = function_for(*node);
      total += 1 + (inner != nullptr ? size_of_call(*inner, depth + 1) : 0);
    }
    return size->second = std::min(total, int64_t{INT32_MAX});
  }
};

const Operator* importer_for(const NodeProto& node) { return node.domain.empty() ? find_operator(node.op) : nullptr; }

/// Names every unknown operator at once, those in the functions that the nodes call too.
void expect_known_operators(const Translation& translation, Nodes nodes) {
  std::map<std::string, Nodes> unknown;
  std::set<const Function*> entered;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const NodeProto& node = *nodes[i];
    if (importer_for(node) != nullptr || plugin::find(translation.plugins, node.domain, node.op)) continue;
    const Function* function = translation.function_for(node);
    if (function == nullptr) {
      unknown[node.domain.empty() ? std::string(node.op) : strf("{}.{}", node.domain, node.op)].push_back(&node);
    } else if (entered.insert(function).second) {
      for (const NodeProto* inner : needed_in_order(function->body, function->body.outputs)) nodes.push_back(inner);
    }
  }
  if (unknown.empty()) return;
  std::string lines;
  for (const auto& [op, users] : unknown) {
    lines += strf("\n  {}, in node \"{}\"{}: {}", op, name_of(*users[0]),
                  users.size() == 1 ? "" : strf(" and {} more", users.size() - 1),
                  why_unsupported(users[0]->domain, users[0]->op));
    lines += plugin::advice(translation.plugins, users[0]->domain, users[0]->op);
  }
  refuse(strf("{} not supported:{}\n  hint: `kiln check` lists every such node, and --output can stop before them{}",
              unknown.size() == 1 ? "an operator is" : strf("{} operators are", unknown.size()), lines,
              translation.fallback.hint()));
}

std::string specialising_warning(const std::string& why) {
  return strf(
      "{}, and again for each new answer, because {}; to build it at once, make that a constant with --set or --shape",
      built_on_first_run, why);
}

/// The names of one graph, or of one call of a function.
class Scope final : public Surroundings {
 public:
  Scope(Translation& translation, Foresight& foresight)
      : translation_(translation), foresight_(foresight), opset_(translation.model.opset) {}

  Graph& graph() override { return foresight_.graph(); }
  Foresight& foresight() override { return foresight_; }
  int64_t opset() const override { return opset_; }

  Tensor load(std::string_view encoded, bool is_sparse) override {
    try {
      return translation_.weights.load(encoded, is_sparse);
    } catch (const Refusal&) {
      throw;
    } catch (const Failure&) {
      translation_.hopeless = true;  // A file is missing or damaged.
      throw;
    }
  }

  Items run_graph(const GraphProto& body, Foresight& inside, const Items& arguments,
                  const std::vector<bool>& wanted) override {
    if (body.inputs.size() != arguments.size()) {
      refuse(strf("its body takes {} inputs, but is given {}; export the model again", body.inputs.size(),
                  arguments.size()));
    }
    Scope inner = scope_of_body(inside);
    for (size_t i = 0; i < arguments.size(); ++i) inner.define(body.inputs[i].name, arguments[i]);
    Names outputs = body.outputs;
    for (size_t i = 0; i < std::min(outputs.size(), wanted.size()); ++i) {
      if (!wanted[i]) outputs[i] = "";
    }
    return inner.run(body, outputs);
  }

  void define(std::string_view name, const Item& item) {
    if (!items_.emplace(name, item).second) fail("the tensor \"{}\" is defined twice; export the model again", name);
    // Names inside a function or a branch need not be unique in the model, so only the top level's are kept.
    if (depth_ > 0 || item.kind != Item::Kind::tensor) return;
    std::vector<std::string>& names = item.parts[0].node().names;
    if (names.empty() || names.back() != name) names.emplace_back(name);
  }

  void give_up_on(std::string_view name) { unreached_.insert(name); }

  void add_nodes(const GraphProto& body, const Names& outputs) {
    for (const Initializer& initializer : body.initializers) initializers_[initializer.name] = &initializer;
    const Nodes nodes = needed_in_order(body, outputs);
    if (translation_.witness == nullptr && !translation_.falls_back()) expect_known_operators(translation_, nodes);
    wanted_.insert(outputs.begin(), outputs.end());
    for (const NodeProto* node : nodes) {
      wanted_.insert(node->inputs.begin(), node->inputs.end());
      wanted_.insert(node->captures.begin(), node->captures.end());
    }
    wanted_.erase("");
    for (size_t done = 0; done < nodes.size();) {
      translation_.witness != nullptr ? add_witnessed(body, *nodes[done]) : add_or_blame(*nodes[done]);
      ++done;
      // Within a body, a cancellation would be taken for that body's failure.
      if (depth_ == 0) translation_.log.progress("importing", done, nodes.size());
    }
  }

  /// Empty for a gap.
  Item find(std::string_view name) {
    if (name.empty()) return {};
    if (unreached_.contains(name)) throw Unreached();
    if (const auto found = items_.find(name); found != items_.end()) return found->second;
    if (withheld_.contains(name)) {
      refuse(
          strf("\"{}\" is no tensor of numbers, so only ONNX Runtime can use it; choose others with --output", name));
    }
    if (const auto found = initializers_.find(name); found != initializers_.end()) {
      const Value value = constant(graph(), load(found->second->tensor, found->second->is_sparse));
      value.node().origin.clear();
      define(name, value);
      return value;
    }
    if (outer_ != nullptr) return outer_->find(name).captured_by(foresight_);
    refuse(strf("nothing in the model makes the tensor \"{}\"; export the model again", name));
  }

  Item find_output(std::string_view name) {
    Item item = find(name);
    if (!item && !name.empty()) fail("the output \"{}\" has no value; export the model again", name);
    return item;
  }

 private:
  Scope nested(Foresight& inside) {
    if (depth_ >= deepest_nesting) {
      translation_.hopeless = true;
      refuse(strf("calls are nested more than {} deep; a function must not call itself", deepest_nesting));
    }
    Scope inner(translation_, inside);
    inner.opset_ = opset_;
    inner.depth_ = depth_ + 1;
    inner.prefix_ = current_.at(0)->name + "/";
    inner.tentative_ = tentative_;
    return inner;
  }

  Scope scope_of_body(Foresight& inside) {
    Scope inner = nested(inside);
    inner.outer_ = this;
    inner.arguments_ = arguments_;
    return inner;
  }

  Scope scope_of(const Function& function, Attributes arguments) {
    Scope inner = nested(foresight_);
    if (function.opset != 0) inner.opset_ = function.opset;
    inner.arguments_ = std::move(arguments);
    for (const Attribute& attribute : function.defaults) inner.arguments_.emplace_back(attribute.name, &attribute);
    return inner;
  }

  Items run(const GraphProto& body, const Names& outputs) {
    const Origin caller = graph().stamp;
    add_nodes(body, outputs);
    graph().stamp = caller;
    Items results;
    for (const std::string_view name : outputs) results.push_back(find_output(name));
    return results;
  }

  void add_or_blame(const NodeProto& node) {
    const auto place = [&] { return strf("node \"{}\" ({}, opset {})", name_of(node), node.op, opset_); };
    try {
      add_or_hand_over(node);
    } catch (const Refusal& refusal) {
      throw Refusal(refusal.within(place()));
    } catch (const Failure& failure) {
      throw failure.within(place());
    }
  }

  void add_or_hand_over(const NodeProto& node) {
    const size_t checks = graph().checks.size();
    try {
      add(node);
    } catch (const Refusal& refusal) {
      if (!translation_.falls_back() || translation_.hopeless) throw;
      graph().checks.resize(checks);
      graph().stamp = current_;
      hand_over(node, refusal.what());
    }
  }

  void hand_over(const NodeProto& node, const std::string& refusal) {
    Fragment fragment{
        .origin = current_, .refusal = refusal, .write = node_writer(translation_.source, node, arguments_)};
    for (const std::string_view name : node.names_read()) fragment.operands.push_back(crossing_for(name, refusal));
    for (const std::string_view name : node.outputs) fragment.outputs.emplace_back(wanted_.contains(name) ? name : "");
    const std::vector<Crossing> results = translation_.fallback.hand_over(foresight_, std::move(fragment));
    for (size_t i = 0; i < results.size(); ++i) {
      if (!wanted_.contains(node.outputs[i])) continue;
      items_.erase(node.outputs[i]);  // The importer may have given some before it refused.
      if (results[i].value) define(node.outputs[i], results[i].value);
      if (!results[i].value) withheld_[node.outputs[i]] = results[i].withheld;
    }
  }

  Crossing crossing_for(std::string_view name, const std::string& refusal) {
    if (const auto found = withheld_.find(name); found != withheld_.end()) return {.withheld = found->second};
    const auto initializer = initializers_.find(name);
    if (outer_ != nullptr && !items_.contains(name) && initializer == initializers_.end()) {
      return outer_->crossing_for(name, refusal);
    }
    Item item;
    try {
      item = find(name);
    } catch (const Refusal&) {  // It has a type that Kiln lacks.
      if (initializer == initializers_.end()) throw;
      const Fragment::Writer write = initializer_writer(translation_.source, *initializer->second);
      return translation_.fallback.withhold({.outputs = {std::string(name)}, .write = write})[0];
    }
    if (item && (item.kind != Item::Kind::tensor || item.present)) refuse(refusal);
    return {item ? item.parts[0] : Value()};
  }

  /// Tells the witness what `work` runs into. Returns whether it got through.
  template <class Work>
  bool witnessed(const NodeProto& node, Work work) {
    const auto say = [&](Severity severity, const std::string& message) {
      translation_.witness->remark({severity, prefix_ + std::string(name_of(node)), std::string(node.op), message});
    };
    try {
      work();
      return true;
    } catch (const Unreached&) {
      return false;
    } catch (const Unanswered& question) {
      if (!tentative_) say(Severity::warning, specialising_warning(question.why));
    } catch (const Undecided&) {
      if (!tentative_) throw;
    } catch (const Refusal& refusal) {
      if (translation_.hopeless) throw;
      say(Severity::error, refusal.what());
    } catch (const Failure& failure) {
      // In a body, the node around it tries another way.
      if (failure.fault() != Fault::input || translation_.hopeless || (foresight_.in_body() && !tentative_)) throw;
      if (!tentative_) say(Severity::error, failure.what());
    }
    return false;
  }

  void add_witnessed(const GraphProto& body, const NodeProto& node) {
    if (witnessed(node, [&] { add(node); })) return;
    witnessed(node, [&] { probe(node); });
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) look_into(*attribute.graph, nullptr, node);
    }
    if (const Function* function = translation_.function_for(node)) look_into(function->body, function, node);
    for (const std::string_view name : node.outputs) make_do_without(body, name);
  }

  /// Checks what it can of a node that lacks some of its inputs.
  void probe(const NodeProto& node) {
    std::vector<std::optional<Item>> inputs;
    for (const std::string_view name : node.inputs)
      inputs.push_back(is_lost(name) ? std::optional<Item>() : find(name));
    const Operator* importer = importer_for(node);
    const bool has_body = std::ranges::any_of(node.attributes, [](const Attribute& each) { return bool{each.graph}; });
    if (importer == nullptr || has_body || std::ranges::all_of(inputs, &std::optional<Item>::has_value)) return;
    translation_.witness->probe(*importer, *this, inputs, attributes_of(node), node.outputs.size());
  }

  /// Checks, once, a body or a function whose node failed, and so may not have come to it.
  void look_into(const GraphProto& body, const Function* function, const NodeProto& node) {
    if (!translation_.looked_into.insert(&body).second) return;
    Scope inner = function != nullptr ? scope_of(*function, attributes_of(node)) : scope_of_body(foresight_);
    inner.tentative_ = true;
    const size_t checks = graph().checks.size();
    for (const ValueInfo& input : body.inputs) inner.make_do_without(body, input.name);
    inner.add_nodes(body, body.outputs);
    graph().checks.resize(checks);
  }

  bool is_lost(std::string_view name) const {
    if (unreached_.contains(name)) return true;
    return !items_.contains(name) && !initializers_.contains(name) && outer_ != nullptr && outer_->is_lost(name);
  }

  void make_do_without(const GraphProto& body, std::string_view name) {
    if (name.empty() || items_.contains(name)) return;
    const Value stand_in = translation_.witness->stand_in(body, name, foresight_);
    stand_in ? define(name, stand_in) : give_up_on(name);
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
    graph().stamp = current_ = {
        std::make_shared<SourceNode>(SourceNode{prefix_ + std::string(name_of(node)), std::string(node.op), position})};
    const Operator* importer = importer_for(node);
    const Function* function = importer == nullptr ? translation_.function_for(node) : nullptr;
    const int64_t coming = function != nullptr ? translation_.size_of_call(*function) : 0;
    if (position + coming > most_inlined_nodes + std::ssize(translation_.model.graph.nodes)) {
      translation_.hopeless = true;
      refuse(
          strf("the model's functions and bodies expand to more than {} nodes; split the model", most_inlined_nodes));
    }
    const auto definition = plugin::find(translation_.plugins, node.domain, node.op);
    if (!definition && importer == nullptr && function == nullptr) refuse(why_unsupported(node.domain, node.op));
    Items inputs;
    for (const std::string_view name : node.inputs) inputs.push_back(find(name));
    std::vector<bool> wanted;
    for (const std::string_view name : node.outputs) wanted.push_back(wanted_.contains(name));

    Items results =
        definition ? plugin_results(*this, definition, inputs, attributes_of(node), wanted.size()) : Items();
    if (results.empty() && importer != nullptr) {
      if (opset_ < 1) fail("the model names no opset, so the file may be cut short; export or download it again");
      stretch_inputs(node.op, inputs);
      Call call(*this, std::move(inputs), attributes_of(node), wanted);
      results = (*importer)(call);
      call.expect_all_read();
      if (node.op == "Reshape" && !foresight_.in_body() && !tentative_) {
        translation_.baked_sizes.examine(call, results[0].parts[0]);
      }
      for (const std::string& warning : call.warnings()) {
        translation_.warnings.push_back({Severity::warning, current_[0]->name, std::string(node.op), warning});
      }
    } else if (results.empty()) {
      if (function == nullptr)
        refuse(strf("plugin \"{}\" declines it, and Kiln has no such operator", definition->title()));
      results = call_function(*function, inputs, attributes_of(node));
    }
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (!wanted[i]) continue;
      if (i >= results.size() || !results[i]) {
        refuse(strf("output {} (\"{}\") is not supported; export the model without it", i, node.outputs[i]));
      }
      if (results[i].kind == Item::Kind::tensor) results[i].parts[0] = foresight_.settled(results[i].parts[0]);
      define(node.outputs[i], results[i]);
    }
  }

  Items call_function(const Function& function, Items inputs, Attributes arguments) {
    const std::vector<ValueInfo>& parameters = function.body.inputs;
    if (inputs.size() > parameters.size())
      fail("the function takes {} inputs, not {}", parameters.size(), inputs.size());
    inputs.resize(parameters.size());
    Scope inner = scope_of(function, std::move(arguments));
    for (size_t i = 0; i < inputs.size(); ++i) inner.define(parameters[i].name, inputs[i]);
    return inner.run(function.body, function.body.outputs);
  }

  Translation& translation_;
  Foresight& foresight_;
  int64_t opset_;
  int depth_ = 0;
  bool tentative_ = false;  ///< It may never run with these inputs, so only refusals count.
  Scope* outer_ = nullptr;
  Origin current_;        ///< The node that is being added.
  std::string prefix_;    ///< Of its nodes' names.
  Attributes arguments_;  ///< Of the function's call, then the function's defaults.
  std::unordered_map<std::string_view, Item> items_;
  std::unordered_map<std::string_view, const Initializer*> initializers_;
  std::unordered_map<std::string_view, Withheld> withheld_;
  std::unordered_set<std::string_view> wanted_, unreached_;
};

void add_model_output(Scope& scope, std::string_view name, Witness* witness) {
  try {
    const Item item = scope.find_output(name);
    if (item.kind != Item::Kind::tensor || item.present) {
      fail("only tensors are supported, not sequences or optionals; export it as tensors");
    }
    scope.graph().outputs.push_back({std::string(name), item.parts[0]});
  } catch (const Unreached&) {
    return;  // The witness has been told why.
  } catch (const Failure& failure) {
    if (witness == nullptr) throw failure.within(strf("output \"{}\"", name));
    witness->remark({Severity::error, std::string(name), "Output", failure.what()});
  }
}

}  // namespace

std::vector<Remark> translate(const ModelSource& source, const ImportOptions& options, const Log& log, Graph& graph,
                              Witness* witness) {
  const Model model = read_model(source.bytes.view());
  if (model.opset > newest_opset) {
    log.warning(strf("{}: opset {} is newer than Kiln, so its operators are read as those of opset {}", source.name,
                     model.opset, newest_opset));
  }
  const auto inputs = add_model_inputs(model.graph, options, graph, witness);
  Translation translation{model,
                          Weights(source),
                          BakedSizes(model.graph, graph),
                          log,
                          options.plugins,
                          source,
                          Fallback(options, onnx_provider, dialect_for(source)),
                          witness};
  Foresight foresight(graph, options.answers);
  Scope scope(translation, foresight);
  for (const auto& [name, value] : inputs) value ? scope.define(name, value) : scope.give_up_on(name);
  const Names names = chosen_outputs(model.graph, options);
  try {
    scope.add_nodes(model.graph, names);
  } catch (const Unanswered& question) {
    graph.question = Question{question.why, {}};
    for (const std::string_view name : names)
      graph.question->outputs.emplace_back(name, expected_dtype(model.graph, name));
    graph.outputs.push_back({"answer", question.value});
    translation.fallback.gather(graph);
    return translation.warnings;
  }
  for (const std::string_view name : names) add_model_output(scope, name, witness);
  translation.fallback.gather(graph);
  return translation.warnings;
}

}  // namespace kiln::onnx
