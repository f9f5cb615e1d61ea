// A run goes in rounds: results of the last round's branches and loops are received, checks are tested, a stage runs,
// numbers are read back, branches and loops run. The host acts in the first round in which it can, so that as much as
// possible shares one wait. All else is computed in the last round in which it can be, where it fuses with its users.
#include "optimize/stages.h"

#include <algorithm>
#include <climits>
#include <deque>
#include <utility>

#include "core/error.h"
#include "graph/symbols.h"
#include "optimize/lowering/assembly.h"
#include "optimize/lowering/exact.h"
#include "optimize/lowering/ranges.h"
#include "optimize/lowering/views.h"

namespace kiln {
namespace lowering {
namespace {

/// The trip count to tune for, where only a run can tell it.
constexpr int64_t usual_limit = 8;

template <class... Ops>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

bool is_source(const Op& op) { return is_one_of<Constant, Sizes, Iota>(op); }
bool is_view(const Op& op) { return is_one_of<Identity, Measure, Reindex, Stretch, Reshape>(op); }

Storage plain_storage(const Type& type) { return {type.dtype, row_major(type.rank())}; }

/// For each output of the bodies, how it is handed on: in its own type, and as a convolution leaves it if one made it.
std::vector<Storage> storage_of_outputs(const std::vector<const Graph*>& bodies) {
  std::vector<Storage> all;
  for (const Output& output : bodies[0]->outputs) all.push_back(plain_storage(output.value.type()));
  for (const Graph* body : bodies) {
    std::vector<bool> windowed;
    for (const Node& node : body->nodes()) {
      const bool inherits = is_one_of<Identity, Map, Concat, Resize>(node.op) &&
                            std::ranges::any_of(node.inputs, [&](Value input) { return windowed[input.id()]; });
      windowed.push_back(inherits || is_one_of<Conv, ConvTranspose, Pool>(node.op));
    }
    for (size_t i = 0; i < all.size(); ++i) {
      const Value output = body->outputs[i].value;
      if (windowed[output.id()]) all[i].order = channels_last(output.rank());
    }
  }
  return all;
}

/// How a graph is called.
struct Signature {
  struct Parameter {
    Storage storage;
    const Op* source = nullptr;  ///< What the body computes in its place, so that weights stay constants.
    bool certain = true;         ///< Whether it always has the shape that the body declares.
  };

  std::vector<Parameter> parameters;
  std::vector<Storage> outputs;
  const Node* caller = nullptr;  ///< Null for the model.
};

class Cutting {
 public:
  Cutting(Assembly& assembly, const Graph& graph, Signature signature)
      : assembly_(assembly),
        schedule_(assembly.schedule),
        graph_(graph),
        signature_(std::move(signature)),
        live_(live_nodes(graph)),
        exact_(must_stay_exact(graph)),
        facts_(graph.nodes().size()) {}

  Routine run() && {
    take_parameters();
    for (const Node& node : graph_.nodes()) {
      if (live_[node.id]) place_early(node);
    }
    place_checks();
    const std::vector<const Request*> results = request_results();
    for (size_t id = facts_.size(); id-- > 0;) place_late(graph_.nodes()[id]);
    for (Request& request : requests_) place_request(request);
    for (Round& round : rounds_) emit(round);

    for (const Request* result : results) routine_.results.push_back(result->variable);
    add_releases(routine_, schedule_.stages);
    for (const auto& bound : bound_) assembly_.visible.erase(bound.first);
    return std::move(routine_);
  }

 private:
  /// A value that must be in a variable by the end of a round's stage.
  struct Request {
    Value value;
    size_t round = 0;
    std::optional<Storage> storage;
    int output = -1;
    int variable = -1;
  };

  struct Facts {
    const Op* op = nullptr;
    size_t ready = 0;                           ///< The first round whose stage could use it.
    size_t first_use = SIZE_MAX, last_use = 0;  ///< It is computed in the first.
    int variable = -1;
  };

  /// An If or a Loop.
  struct Call {
    const Node* node = nullptr;
    Shape numbers;                          ///< Its leading inputs, which the host needs.
    std::vector<const Request*> arguments;  ///< The others; null for a source.
    std::vector<Storage> outputs;
    std::vector<const Node*> results;
  };

  /// A carried value that the body adds to.
  struct Growth {
    Request whole;
    std::vector<const Request*> parts;
  };

  struct Round {
    std::vector<Receive> receives;
    std::vector<Check> checks;
    std::vector<Value> computed;  ///< Last first.
    std::vector<Request*> written;
    std::vector<std::pair<const Request*, ReadBack::Reading>> readings;
    std::vector<const Growth*> growths;
    std::vector<const Call*> calls;
  };

  Round& round_at(size_t round) {
    if (round >= rounds_.size()) rounds_.resize(round + 1);
    return rounds_[round];
  }
  const Op& op_of(Value value) const {
    return facts_[value.id()].op != nullptr ? *facts_[value.id()].op : value.node().op;
  }
  static Value unwrapped(Value value) {
    while (is_one_of<Identity, Measure>(value.node().op)) value = value.input(0);
    return value;
  }

  void bind(const Dim& symbol, size_t round, const Origin& origin) {
    const std::string name = *symbol.symbol_name();
    if (!assembly_.visible.insert(name).second) fail("{}: the size {} is measured twice", describe(origin), name);
    bound_[name] = round;
    schedule_.measured[name] = {symbol.bounds(), origin};
  }

  /// The first round in which all have sizes. Those that a body binds for itself are `foreign`.
  size_t round_of(const Symbols& symbols, const Origin& origin, bool foreign = false) const {
    size_t round = 0;
    for (const auto& symbol : symbols) {
      if (const auto found = bound_.find(symbol.first); found != bound_.end()) round = std::max(round, found->second);
      if (!foreign && !assembly_.visible.contains(symbol.first)) {
        fail("{}: nothing before it gives the size {}", describe(origin), symbol.first);
      }
    }
    return round;
  }

  void take_parameters() {
    for (size_t i = 0; i < graph_.inputs().size(); ++i) {
      const Value input = graph_.inputs()[i];
      const Signature::Parameter& parameter = signature_.parameters[i];
      Facts& facts = facts_[input.id()];
      facts.op = parameter.source;
      if (facts.op == nullptr) facts.variable = assembly_.add_variable(input.type(), parameter.storage);
      routine_.parameters.push_back(facts.variable);
      if (parameter.certain) continue;
      const Origin& origin = signature_.caller->origin;
      Receive receive{facts.variable, {}, strf("{}: input {} of its body", describe(origin), i)};
      for (int axis = 0; axis < input.rank(); ++axis) {
        const std::optional<std::string> name = input.dim(axis).symbol_name();
        if (!name || assembly_.visible.contains(*name)) continue;
        bind(input.dim(axis), 0, origin);
        receive.measured.push_back(axis);
      }
      round_of(symbols_used_by(input.node()), origin);  // Fails if only a later input binds one.
      round_at(0).receives.push_back(std::move(receive));
    }
  }

  const Request* request(Value value, size_t round, std::optional<Storage> storage, int output = -1) {
    value = unwrapped(value);
    round_at(round);
    use(value, round, round);
    return &requests_.emplace_back(Request{value, round, std::move(storage), output});
  }

  void use(Value value, size_t first, size_t last) {
    Facts& facts = facts_[value.id()];
    facts.first_use = std::min(facts.first_use, first);
    facts.last_use = std::max(facts.last_use, last);
  }

  void read_back(Value value, size_t round, const Measure& measure, const Origin& origin) {
    const Request* requested = request(value, round, plain_storage(value.type()));
    round_at(round).readings.push_back({requested, {-1, measure.symbols, measure.usual}});
    for (const Dim& symbol : measure.symbols) bind(symbol, round + 1, origin);
    if (!schedule_.exchange) schedule_.exchange = origin;
  }

  /// A condition or a limit, as the host has it once the round has read back.
  Dim number(Value value, size_t round, const Origin& origin) {
    const Op& op = op_of(unwrapped(value));
    if (const auto* constant = std::get_if<Constant>(&op)) return constant->value.integer_at(0);
    if (const auto* sizes = std::get_if<Sizes>(&op)) return sizes->values[0];
    Dim symbol = Dim::symbol(strf("?read {}", schedule_.measured.size()), {INT64_MIN, INT64_MAX});
    read_back(value, round, {{symbol}, {usual_limit}}, origin);
    return symbol;
  }

  void place_early(const Node& node) {
    const bool calls = is_one_of<If, Loop>(node.op);
    size_t round = round_of(symbols_used_by(node), node.origin, calls);
    for (const Value input : node.inputs) round = std::max(round, facts_[input.id()].ready);
    Facts& facts = facts_[node.id];
    facts.ready = calls ? round + 1 : round;

    if (calls) {
      place_call(node, round);
    } else if (const auto* measure = std::get_if<Measure>(&node.op)) {
      read_back(node.inputs[0], round, *measure, node.origin);
    } else if (const auto* result = std::get_if<Result>(&node.op)) {
      Call& call = calls_.at(node.inputs[0].id());
      call.results.push_back(&node);
      const size_t skipped = is_one_of<Loop>(call.node->op) ? 1 : 0;
      const bool stacked = skipped > 0 && result->index >= std::get<Loop>(call.node->op).carried;
      facts.variable =
          assembly_.add_variable(node.type, stacked ? plain_storage(node.type) : call.outputs[result->index + skipped]);
      Receive receive{facts.variable, {}, strf("{}: result {}", describe(call.node->origin), result->index)};
      for (const int64_t axis : result->measured) {
        const auto same = [&](int64_t other) { return node.type.shape[other] == node.type.shape[axis]; };
        if (std::ranges::any_of(receive.measured, same)) continue;
        bind(node.type.shape[axis], round, call.node->origin);
        receive.measured.push_back(axis);
      }
      round_at(round).receives.push_back(std::move(receive));
    } else if (is_one_of<Seed>(node.op)) {
      facts.variable = assembly_.add_variable(node.type, plain_storage(node.type));
      routine_.instructions.emplace_back(DrawSeed{facts.variable});
      if (!schedule_.exchange) schedule_.exchange = node.origin;
    }
  }

  void place_call(const Node& node, size_t round) {
    const std::vector<const Graph*> bodies = bodies_of(node.op);
    const auto* loop = std::get_if<Loop>(&node.op);
    Call& call = calls_[node.id] = {.node = &node, .outputs = storage_of_outputs(bodies)};
    const size_t numbers = loop != nullptr ? 2 : 1;
    const size_t carried = loop != nullptr ? loop->carried : 0;
    for (size_t i = 0; i < numbers; ++i) call.numbers.push_back(number(node.inputs[i], round, node.origin));
    for (size_t i = carried + 1; loop != nullptr && i < call.outputs.size(); ++i) {
      call.outputs[i] = plain_storage(bodies[0]->outputs[i].value.type());
    }
    for (size_t i = 0; i + numbers < node.inputs.size(); ++i) {
      const Value argument = node.inputs[i + numbers];
      const auto fits = [&](const Graph* body) { return body->inputs()[i + numbers - 1].type() == argument.type(); };
      if (i < carried) {
        call.arguments.push_back(request(argument, round, call.outputs[i + 1]));
      } else if (is_source(op_of(unwrapped(argument))) && std::ranges::all_of(bodies, fits)) {
        call.arguments.push_back(nullptr);
      } else {
        call.arguments.push_back(request(argument, round, std::nullopt));
      }
    }
    round_at(round).calls.push_back(&call);
  }

  void place_checks() {
    for (Check& check : live_checks(graph_, live_)) {
      const Symbols symbols = symbols_used_by(check);
      const size_t round = round_of(symbols, check.origin);
      const bool early = signature_.caller == nullptr && round == 0;
      (early ? schedule_.input_checks : round_at(round).checks).push_back(std::move(check));
    }
  }

  bool grows_at_its_end(size_t output) const {
    const auto* loop = signature_.caller != nullptr ? std::get_if<Loop>(&signature_.caller->op) : nullptr;
    const Value value = unwrapped(graph_.outputs[output].value);
    const auto* concat = value.as<Concat>();
    if (loop == nullptr || concat == nullptr || std::cmp_greater(output, loop->carried)) return false;
    const auto is_outermost = [&](int axis) { return axis == concat->axis || value.dim(axis) != 1; };
    return unwrapped(value.input(0)) == graph_.inputs()[output] &&
           *std::ranges::find_if(signature_.outputs[output].order, is_outermost) == concat->axis;
  }

  std::vector<const Request*> request_results() {
    const Node* caller = signature_.caller;
    std::vector<const Request*> results;
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const Value value = graph_.outputs[i].value;
      const size_t round = facts_[value.id()].ready;
      if (i == 0 && caller != nullptr && is_one_of<Loop>(caller->op)) {
        routine_.condition = number(value, round, caller->origin);
      } else if (grows_at_its_end(i)) {
        const Storage& storage = signature_.outputs[i];
        Growth& growth = growths_.emplace_back(Growth{{.variable = assembly_.add_variable(value.type(), storage)}});
        for (const Value part : unwrapped(value).node().inputs) growth.parts.push_back(request(part, round, storage));
        rounds_[round].growths.push_back(&growth);
        results.push_back(&growth.whole);
      } else {
        results.push_back(request(value, round, signature_.outputs[i], caller == nullptr ? static_cast<int>(i) : -1));
      }
    }
    return results;
  }

  /// Views and sources cost nothing, so every stage that uses one has its own.
  bool is_computed(Value value) const {
    const Op& op = op_of(value);
    return !is_view(op) && !is_source(op) && !is_control(op) && !is_one_of<Input>(op);
  }

  void place_late(const Node& node) {
    const Facts& facts = facts_[node.id];
    if (facts.first_use == SIZE_MAX) return;
    if (is_view(node.op)) use(node.inputs[0], facts.first_use, facts.last_use);
    if (!is_computed(graph_.value(node.id))) return;
    rounds_[facts.first_use].computed.push_back(graph_.value(node.id));
    for (const Value input : node.inputs) use(input, facts.first_use, facts.first_use);
  }

  bool serves(int variable, const Request& request) const {
    if (variable < 0 || request.output >= 0) return false;
    const Variable& held = schedule_.variables[variable];
    return held.output < 0 && (!request.storage || held.storage.lies_as(*request.storage));
  }

  void place_request(Request& request) {
    const Facts& facts = facts_[request.value.id()];
    if (serves(facts.variable, request)) {
      request.variable = facts.variable;
    } else {
      rounds_[is_computed(request.value) ? facts.first_use : request.round].written.push_back(&request);
    }
  }

  /// The graph of one stage.
  struct Piece {
    Graph graph;
    std::map<int, Value> values;
    std::vector<int> inputs, outputs;
    std::vector<bool> settled;

    Value add(Value original, const Op& op, std::vector<Value> operands) {
      graph.stamp = original.node().origin;
      return values[original.id()] = graph.add(op, std::move(operands));
    }
  };

  Value within(Piece& piece, Value value) const {
    std::vector<Value> views;
    for (; !piece.values.contains(value.id()) && is_view(op_of(value)); value = value.input(0)) views.push_back(value);
    if (!piece.values.contains(value.id())) {
      const bool source = is_source(op_of(value));
      if (!source) piece.inputs.push_back(facts_[value.id()].variable);
      piece.add(value, source ? op_of(value) : Input{"", value.type()}, {});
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
    if (request.output < 0 && is_computed(value)) facts_[value.id()].variable = variable;
    return piece.outputs.emplace_back(variable);
  }

  void emit_stage(Round& round) {
    Piece piece;
    std::ranges::reverse(round.computed);
    for (const Value value : round.computed) {
      std::vector<Value> operands;
      for (const Value input : value.node().inputs) operands.push_back(within(piece, input));
      piece.add(value, value.node().op, std::move(operands));
    }
    // One that takes any storage can then share the variable of one that does not.
    std::ranges::stable_partition(round.written, [](const Request* request) { return request->storage.has_value(); });
    for (Request* request : round.written) {
      const int held = facts_[request->value.id()].variable;
      request->variable = serves(held, *request) ? held : write(piece, *request);
    }
    for (const Value value : round.computed) {
      const Facts& facts = facts_[value.id()];
      if (facts.last_use > facts.first_use && facts.variable < 0) write(piece, {value});
    }
    if (piece.outputs.empty()) return;
    routine_.instructions.emplace_back(assembly_.add_stage(piece.graph, piece.inputs, piece.outputs, piece.settled));
  }

  void emit(Round& round) {
    std::vector<Instruction>& instructions = routine_.instructions;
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
    for (const Call* call : round.calls) emit_call(*call);
  }

  size_t add_body(const Call& call, const Graph& body) {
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
        parameter.source = &op_of(unwrapped(argument));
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
    Routine routine = Cutting(assembly_, body, std::move(signature)).run();
    if (loop != nullptr &&
        std::ranges::none_of(body.nodes(),
                             [&](const Node& node) { return std::ranges::count(node.inputs, body.inputs()[0]) > 0; }) &&
        std::ranges::count(body.outputs, body.inputs()[0], &Output::value) == 0) {
      routine.parameters[0] = -1;
    }
    for (const Node* result : call.results) {
      const int inner = routine.results[std::get<Result>(result->op).index];
      schedule_.variables[facts_[result->id].variable].storage.wide |= schedule_.variables[inner].storage.wide;
    }
    schedule_.bodies.push_back(std::move(routine));
    return schedule_.bodies.size() - 1;
  }

  void emit_call(const Call& call) {
    std::vector<int> arguments;
    for (const Request* argument : call.arguments) arguments.push_back(argument != nullptr ? argument->variable : -1);
    std::vector<Handover> results;
    for (const Node* result : call.results) {
      results.push_back({static_cast<size_t>(std::get<Result>(result->op).index), facts_[result->id].variable});
    }
    std::vector<size_t> bodies;
    for (const Graph* body : bodies_of(call.node->op)) bodies.push_back(add_body(call, *body));
    if (const auto* loop = std::get_if<Loop>(&call.node->op)) {
      routine_.instructions.emplace_back(Repeat{call.numbers[0], call.numbers[1], bodies[0],
                                                static_cast<size_t>(loop->carried), arguments, results,
                                                call.node->origin});
    } else {
      routine_.instructions.emplace_back(Branch{call.numbers[0], bodies[0], bodies[1], arguments, results});
    }
  }

  Assembly& assembly_;
  StagedSchedule& schedule_;
  const Graph& graph_;
  Signature signature_;
  std::vector<bool> live_, exact_;
  std::vector<Facts> facts_;
  std::map<std::string, size_t> bound_;  ///< The first round in which each of this graph's symbols has its size.
  std::deque<Request> requests_;
  std::deque<Growth> growths_;
  std::map<int, Call> calls_;
  std::deque<Round> rounds_;
  Routine routine_;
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
  schedule.main = std::ranges::any_of(graph.nodes(), is_control, &Node::op)
                      ? lowering::Cutting(assembly, graph, std::move(signature)).run()
                      : lowering::as_one_stage(assembly, graph, signature);
  return std::move(schedule);
}

}  // namespace kiln
