// Turns each graph's timetable into a routine, lowering a stage for each round.
#include "optimize/stages.h"

#include <algorithm>
#include <utility>

#include "graph/plugin_use.h"
#include "optimize/lowering/exact.h"
#include "optimize/lowering/ranges.h"
#include "optimize/lowering/rounds.h"

namespace kiln {
namespace lowering {
namespace {

bool is_used(Value value) {
  const auto reads = [&](const Node& node) { return std::ranges::count(node.inputs, value) > 0; };
  return std::ranges::any_of(value.graph().nodes(), reads) ||
         std::ranges::count(value.graph().outputs, value, &Output::value) > 0;
}

class Cutting {
 public:
  Cutting(Assembly& assembly, const Graph& graph, const Signature& signature)
      : assembly_(assembly), schedule_(assembly.schedule), exact_(must_stay_exact(graph)) {
    plan_rounds(assembly, graph, signature, table_);
  }

  Routine run() && {
    for (Round& round : table_.rounds) emit(round);
    for (const Request* result : table_.results) table_.routine.results.push_back(result->variable);
    add_releases(table_.routine, schedule_.stages);
    for (const auto& bound : table_.bound) assembly_.visible.erase(bound.first);
    return std::move(table_.routine);
  }

 private:
  /// The graph of one stage.
  struct Piece {
    Graph graph;
    std::map<int, Value> values;
    std::vector<int> inputs, outputs;
    std::vector<bool> settled;

    Value add(Value original, const Op& op, std::vector<Value> operands) {
      graph.stamp = original.node().origin;
      const Value copy = values[original.id()] = graph.add(op, std::move(operands));
      copy.node().numerics = original.node().numerics;
      return copy;
    }
  };

  Value within(Piece& piece, Value value) const {
    std::vector<Value> views;
    for (; !piece.values.contains(value.id()) && is_alias(table_.op_of(value)); value = value.input(0))
      views.push_back(value);
    if (!piece.values.contains(value.id())) {
      const bool source = is_source(table_.op_of(value));
      if (!source) piece.inputs.push_back(table_.placements[value.id()].variable);
      piece.add(value, source ? table_.op_of(value) : Input{"", value.type()}, {});
    }
    Value seen = piece.values.at(value.id());
    for (; !views.empty(); views.pop_back()) {
      const Value view = views.back();
      seen = piece.add(view, view.as<Measure>() != nullptr ? Identity{} : view.node().op, {seen});
    }
    return seen;
  }

  int write(Piece& piece, const Request& request) {
    const Value value = request.value;
    piece.graph.outputs.push_back({"", within(piece, value)});
    std::optional<Storage> storage = request.storage;
    if (exact_[value.id()]) {  // The stage alone cannot tell.
      storage = storage.value_or(plain_storage(value.type()));
      storage->wide = true;
    }
    piece.settled.push_back(storage.has_value());
    const int variable = assembly_.add_variable(value.type(), storage.value_or(Storage{}), request.output);
    if (request.output < 0 && table_.is_computed(value)) table_.placements[value.id()].variable = variable;
    return piece.outputs.emplace_back(variable);
  }

  void emit_stage(Round& round) {
    Piece piece;
    std::ranges::reverse(round.computed);
    for (const Value value : round.computed) {
      std::vector<Value> operands;
      for (const Value input : value.node().inputs) operands.push_back(within(piece, input));
      piece.add(value, value.node().op, std::move(operands)).node().names = value.node().names;
    }
    // One that takes any storage can then share the variable of one that does not.
    std::ranges::stable_partition(round.written, [](const Request* request) { return request->storage.has_value(); });
    for (Request* request : round.written) {
      const int held = table_.placements[request->value.id()].variable;
      request->variable = serves(schedule_, held, *request) ? held : write(piece, *request);
    }
    for (const Value value : round.computed) {
      const Placement& placement = table_.placements[value.id()];
      if (placement.last_use > placement.first_use && placement.variable < 0) write(piece, {value});
    }
    if (piece.outputs.empty()) return;
    table_.routine.instructions.emplace_back(
        assembly_.add_stage(piece.graph, piece.inputs, piece.outputs, piece.settled));
  }

  void emit(Round& round) {
    std::vector<Instruction>& instructions = table_.routine.instructions;
    for (Receive& receive : round.receives) instructions.emplace_back(std::move(receive));
    if (!round.checks.empty()) {
      const auto holder = std::make_shared<Graph>();
      holder->checks = std::move(round.checks);
      instructions.emplace_back(TestChecks{holder});
    }
    emit_stage(round);
    for (const Growth* growth : round.growths) {
      Append append{growth->whole.variable};
      for (const Request* part : growth->parts) {
        append.parts.push_back(part->variable);
        schedule_.variables[append.variable].storage.wide |= schedule_.variables[part->variable].storage.wide;
      }
      instructions.emplace_back(std::move(append));
    }
    ReadBack read;
    for (auto& [requested, reading] : round.readings) {
      read.readings.emplace_back(std::move(reading)).variable = requested->variable;
    }
    if (!read.readings.empty()) instructions.emplace_back(std::move(read));
    for (const BodyCall* call : round.calls) emit_call(*call);
  }

  size_t add_body(const BodyCall& call, const Graph& body) {
    const auto* loop = std::get_if<Loop>(&call.node->op);
    Signature signature{{}, call.outputs, call.node};
    std::vector<bool> wide;
    if (loop != nullptr) {
      signature.parameters.push_back({plain_storage(body.inputs()[0].type())});
      signature.parameters[0].storage.wide = true;
      wide = outside_half_range(body);
    }
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const Value argument = call.node->inputs[call.numbers.size() + i];
      const size_t position = signature.parameters.size();
      const Type& declared = body.inputs()[position].type();
      Signature::Parameter& parameter = signature.parameters.emplace_back();
      if (call.arguments[i] == nullptr) {
        parameter.source = &table_.op_of(unwrapped(argument));
        continue;
      }
      parameter.storage = schedule_.variables[call.arguments[i]->variable].storage;
      parameter.certain = declared == argument.type();
      if (loop != nullptr && std::cmp_less(i, loop->carried)) {
        const Value successor = body.outputs[position].value;
        parameter.certain = parameter.certain && declared == successor.type();
        parameter.storage.wide = parameter.storage.wide || wide[successor.id()];
      }
    }
    Routine routine = Cutting(assembly_, body, signature).run();
    if (loop != nullptr && !is_used(body.inputs()[0])) routine.parameters[0] = -1;
    for (const Node* result : call.results) {
      const int inner = routine.results[std::get<Result>(result->op).index];
      schedule_.variables[table_.placements[result->id].variable].storage.wide |=
          schedule_.variables[inner].storage.wide;
    }
    schedule_.bodies.push_back(std::move(routine));
    return schedule_.bodies.size() - 1;
  }

  void emit_call(const BodyCall& call) {
    std::vector<int> arguments;
    for (const Request* argument : call.arguments) arguments.push_back(argument != nullptr ? argument->variable : -1);
    std::vector<Handover> results;
    for (const Node* result : call.results) {
      results.push_back(
          {static_cast<size_t>(std::get<Result>(result->op).index), table_.placements[result->id].variable});
    }
    if (const auto* plugin = std::get_if<Plugin>(&call.node->op)) {
      table_.routine.instructions.emplace_back(CallPlugin{schedule_.plugin_calls.size(), arguments, results});
      auto& constants = schedule_.plugin_calls.emplace_back(plugin->use, call.node->origin).constants;
      for (const Value input : call.node->inputs) {
        const auto* constant = std::get_if<Constant>(&table_.op_of(unwrapped(input)));
        constants.push_back(constant != nullptr ? std::optional(constant->value) : std::nullopt);
      }
      return;
    }
    std::vector<size_t> bodies;
    for (const Graph* body : bodies_of(call.node->op)) bodies.push_back(add_body(call, *body));
    if (const auto* loop = std::get_if<Loop>(&call.node->op)) {
      table_.routine.instructions.emplace_back(Repeat{call.numbers[0], call.numbers[1], bodies[0],
                                                      static_cast<size_t>(loop->carried), arguments, results,
                                                      call.node->origin});
    } else {
      table_.routine.instructions.emplace_back(Branch{call.numbers[0], bodies[0], bodies[1], arguments, results});
    }
  }

  Assembly& assembly_;
  StagedSchedule& schedule_;
  std::vector<bool> exact_;
  Timetable table_;
};

/// The graph is its own stage, and need not be copied.
Routine as_one_stage(Assembly& assembly, const Graph& graph, const Signature& signature) {
  Routine routine;
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    routine.parameters.push_back(assembly.add_variable(graph.inputs()[i].type(), signature.parameters[i].storage));
  }
  for (int i = 0; i < std::ssize(graph.outputs); ++i) {
    routine.results.push_back(assembly.add_variable(graph.outputs[i].value.type(), signature.outputs[i], i));
  }
  routine.instructions.emplace_back(
      assembly.add_stage(graph, routine.parameters, routine.results, std::vector<bool>(graph.outputs.size(), true)));
  assembly.schedule.input_checks = graph.checks;
  return routine;
}

}  // namespace
}  // namespace lowering

StagedSchedule lower_in_stages(const Graph& graph, const LowerOptions& options) {
  lowering::Assembly assembly(options);
  StagedSchedule& schedule = assembly.schedule;
  for (const auto& symbol : graph.symbols()) assembly.visible.insert(symbol.first);
  lowering::Signature signature;
  for (const Value input : graph.inputs()) {
    const Storage& storage = signature.parameters.emplace_back().storage = port_storage(input.type(), options);
    schedule.inputs.push_back({input.as<Input>()->tensor, storage.stored(input.type())});
  }
  for (const auto& [name, value] : graph.outputs) {
    schedule.outputs.push_back(
        {name, signature.outputs.emplace_back(port_storage(value.type(), options)).stored(value.type())});
  }
  schedule.main = std::ranges::any_of(graph.nodes(), needs_host) ? lowering::Cutting(assembly, graph, signature).run()
                                                                 : lowering::as_one_stage(assembly, graph, signature);
  return std::move(schedule);
}

}  // namespace kiln
