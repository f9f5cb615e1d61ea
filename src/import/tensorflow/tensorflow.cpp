// Settles a model's inputs and outputs from its file and the options, and reports what stands between them.
#include "import/tensorflow/tensorflow.h"

#include <algorithm>
#include <set>

#include "core/paths.h"
#include "graph/given_graph.h"
#include "graph/symbols.h"
#include "import/inputs.h"
#include "import/tensorflow/fragments.h"
#include "import/tensorflow/tensors.h"
#include "import/tensorflow/text_form.h"
#include "import/tensorflow/walk.h"

namespace kiln::tensorflow {
namespace {

constexpr std::string_view graph_is_missing =
    "this is a TensorFlow checkpoint, which holds weights but no graph; give the .meta, .pb or .pbtxt file as the "
    "model, and the checkpoint with --weights. If there is none, load the weights in the code that made them, and "
    "export a SavedModel";

std::string without_port_0(const std::string& name) {
  return name.ends_with(":0") ? name.substr(0, name.size() - 2) : name;
}

std::vector<std::string> names_in(const std::vector<NamedEdge>& edges) {
  std::vector<std::string> names(edges.size());
  std::ranges::transform(edges, names.begin(), &NamedEdge::name);
  return names;
}

/// Null if there is none, or no telling which.
const Signature* usual_signature(const Model& model) {
  for (const std::string_view name : {"serving_default", "default"}) {
    if (model.signatures.contains(name)) return &model.signatures.at(name);
  }
  return model.signatures.size() == 1 ? &model.signatures.begin()->second : nullptr;
}

/// The inlets that the outputs may need, those of the signature first and under its names.
std::vector<Inlet> inlets_for(const Model& model, const Signature* signature, const std::vector<NamedEdge>& outputs) {
  std::vector<Inlet> inlets;
  for (size_t i = 0; signature != nullptr && i < signature->inputs.size(); ++i) {
    inlets.push_back(inlet_at(model, signature->inputs[i].edge));
    inlets.back().name = signature->inputs[i].name;
    inlets.back().has_default = inlets.back().has_default && inlets.back().is_setting();
  }
  std::vector<int> roots;
  std::set<Edge> read;
  for (const NamedEdge& output : outputs) roots.push_back(output.edge.node), read.insert(output.edge);
  for (const int at : needed_in_order(model.graph, roots)) {
    read.insert(model.graph.nodes[at].inputs.begin(), model.graph.nodes[at].inputs.end());
  }
  for (const Inlet& inlet : inlets) read.erase(inlet.edge);
  for (const Inlet& inlet : inlets_of(model)) {
    if (read.contains(inlet.edge)) inlets.push_back(inlet);
  }
  return inlets;
}

/// Drops the inputs that no output needs, with the checks on their sizes.
void move_needed(std::unique_ptr<Graph> from, const std::set<const Node*>& needed_inputs, Graph& to) {
  std::vector<bool> live = live_nodes(*from);
  Symbols gone = from->symbols();
  for (const Value input : from->inputs()) {
    live[input.id()] = needed_inputs.contains(&input.node());
    if (!live[input.id()]) continue;
    for (const auto& symbol : symbols_used_by(input.node())) gone.erase(symbol.first);
  }
  std::erase_if(from->checks, [&](const Check& check) {
    return std::ranges::any_of(symbols_used_by(check), [&](const auto& symbol) { return gone.contains(symbol.first); });
  });
  transfer_nodes(std::move(from), live, to, [&](Node node) { return add_node(to, std::move(node)); });
}

class Importer {
 public:
  Importer(const ModelSource& source, const ImportOptions& options, const Log& log)
      : source_(source),
        options_(options),
        log_(log),
        model_(read_model(source.bytes)),
        fallback_(options, tensorflow_provider, dialect_for(model_)),
        signature_(usual_signature(model_)) {}

  const Fallback& fallback() const { return fallback_; }

  /// Fills `graph` only if no remark is an error. For a survey, every likely output will do.
  std::vector<Remark> run(Graph& graph, bool surveying) {
    choose_outputs(surveying);
    auto draft = std::make_unique<Graph>();
    const std::vector<Walk::Feed> feeds = add_feeds(*draft);
    Foresight foresight(*draft);
    Variables variables(model_, source_, options_);
    Walk walk(model_, variables, options_.plugins, fallback_, log_);
    std::vector<Edge> edges(outputs_.size());
    std::ranges::transform(outputs_, edges.begin(), &NamedEdge::edge);
    const Wires wires = walk.run(foresight, feeds, edges);

    std::vector<Remark> remarks = walk.warnings();
    std::vector<const Step*> last;
    for (const std::string& name : wanted_) {
      const auto place = std::ranges::find(outputs_, name, &NamedEdge::name);
      const std::optional<Wire> wire = place != outputs_.end() ? wires[place - outputs_.begin()] : walk.inner(name);
      if (!wire)
        fail("--output names \"{}\", but the model has no such tensor; its likely outputs are {}", name,
             list_names(names_in(usual_outputs().tensors)));
      last.push_back(wire->step);
      if (wire->state == Wire::State::value) draft->outputs.push_back({name, wire->value});
      if (wire->state == Wire::State::dead)
        remarks.push_back(
            {Severity::error, name, "Output", "it is in a branch that is not taken; choose another with --output"});
      if (wire->state == Wire::State::withheld)
        remarks.push_back(
            {Severity::error, name, "Output", "it is no tensor of numbers; choose another with --output"});
      if (wire->state == Wire::State::noise)
        remarks.push_back(
            {Severity::error, name, "Output", "it is random, which is not supported; choose another with --output"});
    }

    std::set<const Inlet*> inlets;
    for (const Step* step : steps_behind(last)) {
      if (step->is_fatal) fail("{}", step->remark->message);
      if (step->remark) remarks.push_back(*step->remark);
      inlets.insert(step->inlet);
    }
    std::set<const Node*> needed;
    for (size_t i = 0; i < feeds.size(); ++i) {
      const bool promised = signature_ != nullptr && whole_ && i < signature_->inputs.size();
      if (feeds[i].value && (promised || inlets.contains(&feeds[i].inlet))) needed.insert(&feeds[i].value.node());
    }
    if (std::ranges::find(remarks, Severity::error, &Remark::severity) != remarks.end()) return remarks;
    move_needed(std::move(draft), needed, graph);
    fallback_.gather(graph);
    return remarks;
  }

  Ends ends() const {
    Ends ends;
    if (signature_ == nullptr && !model_.signatures.empty()) {
      for (const auto& signature : model_.signatures)
        ends.outputs.push_back({std::string(signature.first), "signature"});
      return ends;
    }
    const LikelyOutputs outputs = usual_outputs();
    const auto end = [&](const Inlet& inlet, const std::string& name) {
      return End{name, std::string(model_.graph.nodes[inlet.edge.node].op),
                 inlet.type == 0 ? "" : type_text(inlet.type), inlet.shape};
    };
    for (const Inlet& inlet : inlets_for(model_, signature_, outputs.tensors))
      ends.inputs.push_back(end(inlet, inlet.name));
    for (const NamedEdge& output : outputs.tensors)
      ends.outputs.push_back(end(inlet_at(model_, output.edge), output.name));
    return ends;
  }

 private:
  LikelyOutputs usual_outputs() const {
    if (signature_ != nullptr) return {signature_->outputs};
    if (model_.signatures.empty()) return likely_outputs(model_);
    std::vector<std::string> names;
    for (const auto& signature : model_.signatures) names.emplace_back(signature.first);
    fail("it has the signatures {}, and none is the default; name one with --output", list_names(names));
  }

  void choose_outputs(bool surveying) {
    const std::vector<std::string>& asked = options_.outputs;
    const bool names_signature =
        asked.size() == 1 && model_.signatures.contains(asked[0]) && !find_tensor(asked[0], &Signature::outputs);
    if (names_signature) signature_ = &model_.signatures.at(asked[0]);
    whole_ = asked.empty() || names_signature;
    if (whole_) return take_usual_outputs(surveying);
    bool looks_inside = false;
    for (const std::string& given : asked) {
      const std::string name = without_port_0(given);
      if (std::ranges::find(wanted_, name) != wanted_.end()) continue;
      wanted_.push_back(name);
      const std::optional<Edge> edge = find_tensor(name, &Signature::outputs);
      if (edge) outputs_.push_back({name, *edge});
      looks_inside = looks_inside || !edge;
    }
    // A tensor inside a function is met on the way to the usual outputs.
    if (!looks_inside) return;
    for (const NamedEdge& output : usual_outputs().tensors) outputs_.push_back({"", output.edge});
  }

  void take_usual_outputs(bool surveying) {
    const LikelyOutputs likely = usual_outputs();
    outputs_ = likely.tensors;
    wanted_ = names_in(outputs_);
    if (outputs_.empty()) {
      fail(
          "no node looks like an output, as nothing follows from a placeholder; name the output with --output, and if "
          "need be the input with --shape NAME=1x224x224x3");
    }
    if (!likely.certain && !surveying) {
      fail(
          "the graph holds its training too, and does not say what its outputs are; the likely ones are {}. Choose "
          "with --output, as in --output {}",
          list_names(wanted_), wanted_.back());
    }
    if (likely.set_training_aside) {
      log_.info(strf("{}: taking {} as output, and setting training aside; --output chooses otherwise", source_.name,
                     list_names(wanted_)));
    }
  }

  std::optional<Edge> find_tensor(const std::string& name, std::vector<NamedEdge> Signature::* side) const {
    if (signature_ != nullptr) {
      const auto found = std::ranges::find(signature_->*side, name, &NamedEdge::name);
      if (found != (signature_->*side).end()) return found->edge;
    }
    return model_.graph.find(name);
  }

  /// Any tensor that an option names becomes an inlet. Returns the options under the inlets' own names.
  ImportOptions options_for(std::vector<Inlet>& inlets) const {
    const auto inlet_named = [&](std::string_view option, const std::string& given) -> Inlet& {
      const std::optional<Edge> edge = find_tensor(without_port_0(given), &Signature::inputs);
      if (!edge) {
        std::vector<std::string> names(inlets.size());
        std::ranges::transform(inlets, names.begin(), &Inlet::name);
        fail("{} names \"{}\", but the model has no such tensor; its inputs are {}", option, given, list_names(names));
      }
      const auto found = std::ranges::find(inlets, *edge, &Inlet::edge);
      Inlet& inlet = found != inlets.end() ? *found : inlets.emplace_back(inlet_at(model_, *edge));
      inlet.has_default = false;
      return inlet;
    };
    ImportOptions renamed{.dims = options_.dims};
    for (const auto& [name, shape] : options_.shapes) {
      Inlet& inlet = inlet_named("--shape", name);
      // Freezing used to drop the graph's version, and with it the difference between no axes and no shape.
      if (model_.producer == 0 && inlet.shape == Ints{}) inlet.shape.reset();
      renamed.shapes[inlet.name] = shape;
    }
    for (const auto& [name, text] : options_.constants) renamed.constants[inlet_named("--set", name).name] = text;
    return renamed;
  }

  /// Empty if it can be an input.
  static std::string obstacle_to(const Inlet& inlet, const ImportOptions& options) {
    if (!dtype_named(type_text(inlet.type))) {
      return strf(
          "an input of the type {} is not supported; make a later tensor the input, as in --shape NAME=1x224x224x3",
          type_text(inlet.type));
    }
    if (inlet.shape || options.shapes.contains(inlet.name) || options.constants.contains(inlet.name)) return "";
    if (inlet.is_setting())
      return strf("it has no shape, and looks like a setting; give it a value with {}", setting_advice(inlet));
    return strf(
        "the graph gives no shape for it; give one, as in --shape {0}=1x224x224x3, or a value, as in --set {0}=1",
        inlet.name);
  }

  std::vector<Walk::Feed> add_feeds(Graph& graph) const {
    std::vector<Inlet> inlets = inlets_for(model_, signature_, outputs_);
    const ImportOptions options = options_for(inlets);
    std::vector<Walk::Feed> feeds;
    std::vector<DeclaredInput> declared;
    bool has_batch = false;
    for (const Inlet& inlet : inlets) {
      if (inlet.has_default) continue;
      const std::string& obstacle = feeds.emplace_back(inlet, Value(), obstacle_to(inlet, options)).obstacle;
      if (!obstacle.empty()) {
        if (options.shapes.contains(inlet.name) || options.constants.contains(inlet.name))
          fail("\"{}\": {}", inlet.name, obstacle);
        continue;
      }
      DeclaredInput& input = declared.emplace_back(DeclaredInput{inlet.name, dtype_of(inlet.type)});
      if (!inlet.shape) continue;
      input.axes.emplace();
      for (const int64_t size : *inlet.shape) input.axes->push_back({size});
      // Nothing in the graph says that inputs share their first size, but a user who gives its range does.
      if (inlet.shape->empty() || inlet.shape->front() >= 0 || (has_batch && !options.dims.contains("batch"))) continue;
      input.axes->front().name = "batch";
      has_batch = true;
    }
    const Values values = add_inputs(graph, std::move(declared), options);
    auto next = values.begin();
    for (Walk::Feed& feed : feeds) {
      if (feed.obstacle.empty()) feed.value = *next++;
    }
    return feeds;
  }

  const ModelSource& source_;
  const ImportOptions& options_;
  const Log& log_;
  const Model model_;
  Fallback fallback_;
  const Signature* signature_;
  bool whole_ = true;  ///< The outputs are all those of the signature, or the likely ones.
  std::vector<NamedEdge> outputs_;
  std::vector<std::string> wanted_;
};

/// Nodes with the same fault get one line.
[[noreturn]] void fail_with(const std::vector<Remark>& errors, const std::string& hint) {
  constexpr size_t most_lines = 8;
  std::vector<std::pair<const Remark*, int>> kinds;
  for (const Remark& error : errors) {
    const auto same = std::ranges::find_if(
        kinds, [&](const auto& kind) { return kind.first->op == error.op && kind.first->message == error.message; });
    if (same != kinds.end()) ++same->second;
    if (same == kinds.end() && kinds.size() < most_lines) kinds.emplace_back(&error, 0);
  }
  const auto line = [](const auto& kind) {
    const auto& [first, others] = kind;
    return others == 0 ? first->text()
                       : strf("node \"{}\" and {} more ({}): {}", first->node, others, first->op, first->message);
  };
  const auto is_unsupported = [](const Remark& error) {
    return error.message.find("not supported") != std::string::npos;
  };
  const std::string more = std::ranges::any_of(errors, is_unsupported) ? hint : "";
  if (kinds.size() == 1) fail("{}{}", line(kinds[0]), more);
  fail("{} nodes cannot be imported:\n  {}\n  hint: `kiln check` lists them all{}", errors.size(),
       join(kinds, "\n  ", line), more);
}

bool is_graph(const ModelSource& source) {
  return container_of(source.bytes.view()) || container_of_text(source.bytes.view());
}

bool recognises_tensorflow(const ModelSource& source) {
  if (is_checkpoint_table(source.bytes.view())) fail("{}", graph_is_missing);
  return is_graph(source);
}

std::vector<Remark> translate_tensorflow(const ModelSource& source, const ImportOptions& options, const Log& log,
                                         Graph& graph) {
  Importer importer(source, options, log);
  std::vector<Remark> remarks = importer.run(graph, false);
  if (std::ranges::find(remarks, Severity::error, &Remark::severity) == remarks.end()) return remarks;
  std::erase_if(remarks, [](const Remark& remark) { return remark.severity != Severity::error; });
  fail_with(remarks, importer.fallback().hint());
}

std::vector<Remark> survey_tensorflow(const ModelSource& source, const ImportOptions& options, const Log& log) {
  ImportOptions lenient = options;
  lenient.only_structure = true;
  lenient.fallback = false;
  Graph graph;
  std::vector<Remark> remarks = Importer(source, lenient, log).run(graph, true);
  std::set<std::string> said;
  std::erase_if(remarks, [&](const Remark& remark) { return !said.insert(remark.text()).second; });
  return remarks;
}

}  // namespace

const Format format{.name = "TensorFlow",
                    .recognises = recognises_tensorflow,
                    .translate = translate_tensorflow,
                    .survey = survey_tensorflow,
                    .takes_weights = true};

std::string graph_file(const std::string& path) {
  const std::string folder = path.ends_with('/') ? path : path + "/";
  for (const std::string_view name : {"saved_model.pb", "saved_model.pbtxt"}) {
    if (!path.empty() && path_exists(folder + std::string(name))) return folder + std::string(name);
  }
  const std::string prefix = path.empty() || path.ends_with(".meta") ? "" : checkpoint_prefix(path);
  if (prefix.empty()) return path;
  if (path_exists(prefix + ".meta")) return prefix + ".meta";
  if (prefix.ends_with("variables/variables") || prefix.ends_with("variables\\variables")) {
    const std::string model = prefix.substr(0, prefix.size() - 19) + "saved_model.pb";
    if (path_exists(model)) return model;
  }
  fail("{}: {}", path, graph_is_missing);
}

std::optional<Ends> likely_ends(const ModelSource& source) {
  if (!is_graph(source)) return std::nullopt;
  const ImportOptions options;
  const Log log;
  try {
    return Importer(source, options, log).ends();
  } catch (const Failure& failure) {
    throw failure.within(source.name);
  }
}

}  // namespace kiln::tensorflow
