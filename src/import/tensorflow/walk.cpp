#include "import/tensorflow/walk.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "core/words.h"
#include "import/control.h"
#include "import/tensorflow/guests.h"
#include "import/tensorflow/operators.h"
#include "import/tensorflow/tensors.h"

namespace kiln::tensorflow {
namespace {

using State = Wire::State;

/// Functions that call each other can multiply a small file's nodes without end.
constexpr size_t most_inlined_steps = 500'000;
constexpr int deepest_call = 64;

bool any_is(State state, const Wires& wires) { return std::ranges::find(wires, state, &Wire::state) != wires.end(); }

/// What `--set` could change of a wire. `only` tells whether it depends on nothing else.
std::vector<const Inlet*> settings_behind(const Wire& wire, bool* only = nullptr) {
  std::vector<const Inlet*> settings;
  for (const Step* step : steps_behind({wire.step})) {
    if (step->inlet == nullptr) continue;
    if (step->inlet->is_setting() || (step->inlet->shape && product(to_shape(*step->inlet->shape)) == 1)) {
      settings.push_back(step->inlet);
    } else if (only != nullptr) {
      *only = false;
    }
  }
  return settings;
}

std::string advice_for(const std::vector<const Inlet*>& settings) {
  return join(settings, ", or ", [](const Inlet* inlet) { return setting_advice(*inlet); });
}

[[noreturn]] void fail_random(const Wires& inputs) {
  std::vector<const Inlet*> settings;
  for (const State state : {State::value, State::noise}) {
    for (const Wire& input : inputs) {
      if (input.state == state && settings.empty()) settings = settings_behind(input);
    }
  }
  if (!settings.empty())
    fail("it uses random numbers, as dropout does in training; turn that off with {}", advice_for(settings));
  fail("it uses random numbers, as dropout does in training; save the model for inference, with dropout off");
}

/// Follows random numbers through the arithmetic of dropout, to where a setting makes them irrelevant.
Wire through_noise(Foresight& foresight, std::string_view op, const Wires& inputs) {
  const size_t side = inputs[0].state == State::noise ? 0 : 1;
  if (inputs.size() > 2) fail_random(inputs);
  Wire noise = inputs[side];
  const auto always = [&](DType dtype, double value) {
    return Wire{State::value,
                broadcast_to(constant(foresight.graph(), Tensor::of_reals(dtype, {}, {value})), noise.value.shape())};
  };
  if (op == "Identity") return noise;
  if (op == "Floor" && noise.high <= std::floor(noise.low) + 1)
    return always(noise.value.dtype(), std::floor(noise.low));
  if (inputs.size() != 2 || inputs[1 - side].state != State::value) fail_random(inputs);
  const std::optional<Tensor> other = foresight.constant(inputs[1 - side].value);
  if (!other || other->count() != 1) fail_random(inputs);
  const double number = other->real_at(0);
  if (op == "Add" || op == "AddV2" || (op == "Mul" && number > 0)) {
    for (double* bound : {&noise.low, &noise.high}) *bound = op == "Mul" ? *bound * number : *bound + number;
    return noise;
  }
  if (!is_among(op, "Greater GreaterEqual Less LessEqual") || !(number <= noise.low || number >= noise.high))
    fail_random(inputs);
  const bool asks_if_above = op.starts_with("Greater") == (side == 0);
  return always(DType::boolean, asks_if_above == (number <= noise.low) ? 1 : 0);
}

/// None if it depends on the model's inputs. Fails if a setting would decide it.
std::optional<bool> decision(Foresight& foresight, const Wire& condition, const NodeDef& node) {
  if (condition.state == State::noise) fail_random({condition});
  if (condition.state == State::withheld) fail("its condition is no number; save the model with one that is");
  const std::optional<Tensor> known = foresight.constant(condition.value);
  if (known && known->count() != 1) fail("its condition must be one value, not {}", known->type().text());
  if (known) return known->real_at(0) != 0;
  bool only = true;
  const std::vector<const Inlet*> settings = settings_behind(condition, &only);
  if (only && !settings.empty()) fail("a placeholder chooses its branch; choose one with {}", advice_for(settings));
  if (node.op.ends_with("Switch")) {
    fail("the inputs choose its branch; fix their shapes with --shape, or choose one with --set on the condition");
  }
  return std::nullopt;
}

Wires merged_wire(Graph& graph, const Wires& inputs, Step& step) {
  step.needs.clear();
  for (const Wire& input : inputs) {
    if (input.state != State::dead) step.needs.push_back(input.step);
  }
  if (any_is(State::lost, inputs)) return {};
  if (step.needs.size() != 1) fail("{} of its branches run at once; save the model again", step.needs.size());
  const auto alive = std::ranges::find_if(inputs, [](const Wire& input) { return input.state != State::dead; });
  return {*alive, {State::value, constant(graph, Tensor::of_integers(DType::i32, {}, {alive - inputs.begin()}))}};
}

/// A call's own name means nothing to the user, but its scope may.
std::string scope_within(std::string_view call, bool outermost) {
  const size_t slash = call.rfind('/') + 1;
  std::string_view leaf = call.substr(slash);
  if (outermost) leaf = leaf.substr(0, leaf.find('_'));  // Its number only counts the model's signatures.
  return leaf == "StatefulPartitionedCall" || leaf == "PartitionedCall" ? std::string(call.substr(0, slash))
                                                                        : strf("{}/", call);
}

/// Whether it is the Identity through which a branch's constants depend on their Switch.
bool follows_switch(const NodeList& body, int at) {
  const NodeDef& node = body.nodes[at];
  return node.op == "Identity" && !node.inputs.empty() && body.nodes[node.inputs[0].node].op == "Switch";
}

std::vector<int> nodes_of(const std::vector<Edge>& edges, const std::vector<Edge>& cut) {
  std::vector<int> nodes;
  for (const Edge edge : edges) {
    if (std::ranges::find(cut, edge) == cut.end()) nodes.push_back(edge.node);
  }
  return nodes;
}

/// Ends the import of an If one of whose branches has a fault.
struct BranchLost : std::exception {};

}  // namespace

std::vector<const Step*> steps_behind(std::vector<const Step*> steps) {
  std::unordered_set<const Step*> seen;
  std::vector<const Step*> all;
  while (!steps.empty()) {
    const Step* step = steps.back();
    steps.pop_back();
    if (step == nullptr || !seen.insert(step).second) continue;
    all.push_back(step);
    steps.insert(steps.end(), step->needs.begin(), step->needs.end());
  }
  std::ranges::sort(all, {}, &Step::position);
  return all;
}

std::string setting_advice(const Inlet& inlet) {
  const auto holds = [&](std::string_view word) { return inlet.name.find(word) != std::string::npos; };
  if (type_text(inlet.type) == "bool") return strf("--set {}=false", inlet.name);
  if (holds("keep")) return strf("--set {}=1", inlet.name);
  if (holds("rate") || !type_text(inlet.type).starts_with('f')) return strf("--set {}=0", inlet.name);
  return strf("--set {}=1 (if that is the share to keep, or =0 if it is the share to drop)", inlet.name);
}

struct Walk::Outcome {
  Wires wires;
  const Step* step = nullptr;
  bool dead = false;
  bool lost = false;
};

/// The graph, or one call of a function.
struct Walk::Frame {
  const NodeList& body;
  Foresight& foresight;
  std::string scope;
  int depth = 0;
  const Step* guard = nullptr;  ///< The condition that chose it as a branch.
  std::map<Edge, Wire> given;
  std::vector<Edge> results;
  std::vector<Outcome> outcomes = std::vector<Outcome>(body.nodes.size());

  Remark remark_on(const NodeDef& node, Severity severity, std::string message) const {
    return {severity, scope + std::string(node.name), std::string(node.op), std::move(message)};
  }
};

Step& Walk::new_step(std::vector<const Step*> needs) {
  return steps_.emplace_back(Step{.position = std::ssize(steps_), .needs = std::move(needs)});
}

Wires Walk::run(Foresight& foresight, const std::vector<Feed>& feeds, const std::vector<Edge>& results) {
  Frame frame{model_.graph, foresight};
  frame.results = results;
  std::vector<Edge> cut;
  for (const Feed& feed : feeds) {
    Step& step = new_step({});
    step.inlet = &feed.inlet;
    if (!feed.value)
      step.remark = {Severity::error, feed.inlet.name, std::string(model_.graph.nodes[feed.inlet.edge.node].op),
                     feed.obstacle};
    frame.given[feed.inlet.edge] = {feed.value ? State::value : State::lost, feed.value, &step};
    cut.push_back(feed.inlet.edge);
  }
  add_nodes(frame, needed_in_order(model_.graph, nodes_of(results, cut), cut));
  Wires wires;
  for (const Edge edge : results) wires.push_back(wire_at(frame, edge));
  return wires;
}

std::optional<Wire> Walk::inner(const std::string& name) const {
  const auto found = inner_.find(name);
  return found == inner_.end() ? std::nullopt : std::optional(found->second);
}

Wire Walk::wire_at(Frame& frame, Edge edge) {
  if (const auto found = frame.given.find(edge); found != frame.given.end()) return found->second;
  const Outcome& outcome = frame.outcomes[edge.node];
  if (edge.port < std::ssize(outcome.wires)) return outcome.wires[edge.port];
  if (outcome.dead || outcome.lost) return {outcome.dead ? State::dead : State::lost, {}, outcome.step};
  const NodeDef& node = frame.body.nodes[edge.node];
  Step& step = new_step({outcome.step});
  step.remark =
      frame.remark_on(node, Severity::error,
                      strf("its output {} is not supported; save the model for inference, without it", edge.port));
  return {State::lost, {}, &step};
}

void Walk::add_nodes(Frame& frame, const std::vector<int>& order) {
  Graph& graph = frame.foresight.graph();
  for (size_t done = 0; done < order.size(); ++done) {
    const NodeDef& node = frame.body.nodes[order[done]];
    if (frame.depth > 0 && node.op == "_Arg") continue;
    Wires inputs;
    std::vector<const Step*> needs{frame.guard};
    for (size_t i = 0; i < node.inputs.size() && !node.op.ends_with("NextIteration"); ++i) {
      needs.push_back(inputs.emplace_back(wire_at(frame, node.inputs[i])).step);
    }
    Step& step = new_step(std::move(needs));
    const std::string name = frame.scope + std::string(node.name);
    graph.stamp = {std::make_shared<SourceNode>(SourceNode{name, std::string(node.op), step.position})};
    Outcome& outcome = frame.outcomes[order[done]] = outcome_of(frame, node, inputs, step);
    for (size_t port = 0; port < outcome.wires.size(); ++port) {
      Wire& wire = outcome.wires[port];
      // A call's result needs only what the function made it from.
      if (model_.callee(node) == nullptr) wire.step = wire.step == nullptr ? &step : &new_step({&step, wire.step});
      const std::string tensor = port == 0 ? name : strf("{}:{}", name, port);
      if (frame.depth > 0 && !frame.foresight.in_body()) inner_.emplace(tensor, wire);
      if (wire.state == State::value) wire.value.node().names.push_back(tensor);
    }
    if (frame.depth == 0) log_.progress("importing", done + 1, order.size());
  }
}

Walk::Outcome Walk::outcome_of(Frame& frame, const NodeDef& node, const Wires& inputs, Step& step) {
  const bool merges = node.op == "Merge" || node.op == "RefMerge";
  const auto dead_inputs = std::ranges::count(inputs, State::dead, &Wire::state);
  const bool after_dead = std::ranges::any_of(node.after, [&](int other) { return frame.outcomes[other].dead; });
  if (merges ? dead_inputs == std::ssize(inputs) : dead_inputs > 0 || after_dead) return {.step = &step, .dead = true};
  // Whether it runs at all may rest on a condition that is lost.
  for (const int other : node.after) {
    if (!frame.outcomes[other].lost || !follows_switch(frame.body, other)) continue;
    step.needs.push_back(frame.outcomes[other].step);
    return {.step = &step, .lost = true};
  }

  Graph& graph = frame.foresight.graph();
  const size_t checks = graph.checks.size();
  std::string fault;
  try {
    Wires wires = merges ? merged_wire(graph, inputs, step) : wires_of(frame, node, inputs, step);
    const bool lost = wires.empty() && any_is(State::lost, inputs);
    if (lost) look_into_functions(frame, node, step);
    return {std::move(wires), &step, false, lost};
  } catch (const BranchLost&) {
    return {.step = &step, .lost = true};
  } catch (const Unanswered& question) {
    fault = strf("{}, which depends on the model's inputs; fix those with --shape or --set", question.why);
  } catch (const Failure& failure) {
    if (failure.fault() != Fault::input || hopeless_) throw;
    fault = failure.what();
  }
  graph.checks.resize(checks);
  step.remark = frame.remark_on(node, Severity::error, fault);
  step.is_fatal = is_variable(node);
  look_into_functions(frame, node, step);
  return {.step = &step, .lost = true};
}

void Walk::look_into_functions(Frame& frame, const NodeDef& node, Step& step) {
  for (const Attribute& attribute : node.attributes) {
    const auto found = model_.functions.find(attribute.function);
    if (found == model_.functions.end() || !looked_into_.insert(&found->second).second) continue;
    for (const Wire& result :
         call(frame, frame.foresight, node, found->second, Wires(found->second.arguments), nullptr)) {
      step.needs.push_back(result.step);
    }
  }
}

Wires Walk::wires_of(Frame& frame, const NodeDef& node, const Wires& inputs, Step& step) {
  if (const Function* function = model_.callee(node))
    return call(frame, frame.foresight, node, *function, inputs, frame.guard);
  if (node.op.ends_with("PartitionedCall"))
    fail("the function that it calls is not in the file; save the model with its library");
  if (is_variable(node)) return {{State::value, variables_.value_of(node, frame.foresight.graph())}};
  if (node.op == "If" || node.op == "StatelessIf") return branch(frame, node, inputs, step);
  if (node.op == "Switch" || node.op == "RefSwitch") {
    if (inputs.size() != 2) fail("it needs data and a condition; save the model again");
    if (inputs[1].state == State::lost) return {};
    Wires sides(2, {State::dead});
    sides[*decision(frame.foresight, inputs[1], node) ? 1 : 0] = inputs[0];
    return sides;
  }
  if (node.op.starts_with("Assign") && node.op.ends_with("VariableOp") && !inputs.empty() && inputs[0].value) {
    if (written_.insert(&inputs[0].value.node()).second) {
      warnings_.push_back(
          frame.remark_on(node, Severity::warning,
                          "it changes a variable, but every run of Kiln starts from the checkpoint's value; save the "
                          "model for inference"));
    }
    return {};
  }
  if (node.op == "RandomUniform" || node.op == "StatelessRandomUniformV2") {
    if (inputs.empty() || inputs[0].state != State::value) return {};
    const Call c(node, {inputs[0].value}, frame.foresight, workspace_);
    step.needs = {frame.guard, inputs[0].step};
    return {{State::noise, zeros(c.graph(), c.dtype("dtype", DType::f32), c.sizes(0, "the shape", any_count))}};
  }
  return imported_or_handed_over(frame, node, inputs, step);
}

Wires Walk::imported_or_handed_over(Frame& frame, const NodeDef& node, const Wires& inputs, Step& step) {
  const auto ports = [&] { return ports_read(frame.body, node, frame.results); };
  if (const auto definition = plugin::find(plugins_, "", node.op)) {
    if (any_is(State::lost, inputs)) return {};
    Wires wires = plugin_wires(frame.foresight, workspace_, definition, node, inputs, *ports().rbegin() + 1);
    if (!wires.empty()) return wires;
  }
  if (!fallback_.is_open() || !can_hand_over(node) || any_is(State::noise, inputs)) {
    if (any_is(State::withheld, inputs)) fail("it reads what is no tensor of numbers; choose others with --output");
    return imported(frame, node, inputs, step);
  }
  if (any_is(State::lost, inputs)) return {};
  std::string refusal = "it reads what is no tensor of numbers";
  const size_t checks = frame.foresight.graph().checks.size();
  try {
    if (!any_is(State::withheld, inputs)) return imported(frame, node, inputs, step);
  } catch (const Failure& failure) {
    if (failure.fault() != Fault::input || hopeless_) throw;
    refusal = failure.what();
  }
  frame.foresight.graph().checks.resize(checks);
  return provider_wires(frame.foresight, fallback_, node, inputs, ports(), refusal);
}

Wires Walk::imported(Frame& frame, const NodeDef& node, const Wires& inputs, Step& step) {
  const Operator& importer = importer_for(node);
  if (any_is(State::lost, inputs)) return {};
  if (any_is(State::noise, inputs)) return {through_noise(frame.foresight, node.op, inputs)};
  Values values;
  for (const Wire& input : inputs) values.push_back(input.value);
  Call c(node, std::move(values), frame.foresight, workspace_);
  if (is_among(node.op, "ReadVariableOp ResourceGather") && written_.contains(&c[0].node())) {
    fail(
        "it reads a variable that the model has changed, and Kiln keeps no state; pass that as an input and an output");
  }
  Wires wires;
  for (const Value result : importer.one != nullptr ? Values{importer.one(c)} : importer.many(c)) {
    wires.push_back({State::value, frame.foresight.settled(result)});
  }
  if (node.op == "PlaceholderWithDefault" && frame.depth == 0) {
    step.inlet = &defaults_.emplace_back(inlet_at(model_, *model_.graph.find(node.name)));
    const auto value = c[0].dtype() == DType::boolean ? frame.foresight.constant(c[0]) : std::nullopt;
    if (value && value->count() == 1 && value->integer_at(0) != 0) {
      c.warnings.push_back(
          strf("it keeps its default, true; if that means training, give {}", setting_advice(*step.inlet)));
    }
  }
  if (!c.warnings.empty()) step.remark = frame.remark_on(node, Severity::warning, c.warnings[0]);
  return wires;
}

Wires Walk::call(const Frame& caller, Foresight& foresight, const NodeDef& node, const Function& function,
                 const Wires& arguments, const Step* guard) {
  if (caller.depth >= deepest_call || steps_.size() > most_inlined_steps + model_.graph.nodes.size()) {
    hopeless_ = true;
    fail(
        "its functions call each other more than {} deep, or expand to more than {} nodes; a function must not call "
        "itself",
        deepest_call, most_inlined_steps);
  }
  if (arguments.size() != function.arguments) {
    fail("the function takes {} inputs, not {}; save the model again", function.arguments, arguments.size());
  }
  Frame frame{function.body, foresight, caller.scope + scope_within(node.name, caller.depth == 0), caller.depth + 1,
              guard};
  frame.results = function.results;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    Wire& argument = frame.given[{i}] = arguments[i];
    if (argument.value && &argument.value.graph() != &foresight.graph())
      argument.value = foresight.capture(argument.value);
  }
  std::vector<int> roots = nodes_of(function.results, {});
  roots.insert(roots.end(), function.effects.begin(), function.effects.end());
  const Origin stamp = foresight.graph().stamp;
  add_nodes(frame, needed_in_order(function.body, roots));
  foresight.graph().stamp = stamp;
  Wires results;
  for (const Edge edge : function.results) results.push_back(wire_at(frame, edge));
  return results;
}

Wires Walk::branch(Frame& frame, const NodeDef& node, const Wires& inputs, Step& step) {
  if (inputs.empty()) fail("it has no condition; save the model again");
  const auto side = [&](Foresight& inside, bool holds) {
    const Attribute* named = node.attribute(holds ? "then_branch" : "else_branch");
    const auto found = model_.functions.find(named != nullptr ? named->function : "");
    if (found == model_.functions.end())
      fail("one of its branches is not in the file; save the model with its library");
    return call(frame, inside, node, found->second, Wires(inputs.begin() + 1, inputs.end()), inputs[0].step);
  };
  step.needs = {frame.guard, inputs[0].step};
  if (inputs[0].state == State::lost) return {};
  if (const std::optional<bool> holds = decision(frame.foresight, inputs[0], node))
    return side(frame.foresight, *holds);

  std::optional<size_t> count;
  const Items results = choose(frame.foresight, inputs[0].value, [&](Foresight& inside, bool holds) {
    const Wires wires = side(inside, holds);
    if (any_is(State::noise, wires)) fail_random(wires);
    if (count.value_or(wires.size()) != wires.size())
      refuse("its branches differ in their outputs; save the model again");
    count = wires.size();
    Items items;
    for (const Wire& wire : wires) {
      step.needs.push_back(wire.step);
      if (wire.state == State::value) items.emplace_back(wire.value);
    }
    if (items.size() < wires.size()) throw BranchLost();
    return items;
  });
  Wires wires;
  for (const Item& result : results) wires.push_back({State::value, result.tensor("its result")});
  return wires;
}

}  // namespace kiln::tensorflow
