#include "optimize/lowering/rounds.h"

#include <algorithm>

#include "core/error.h"
#include "graph/plugin_use.h"
#include "graph/symbols.h"
#include "optimize/lowering/views.h"

namespace kiln::lowering {
namespace {

/// The trip count to tune for, where only a run can tell it.
constexpr int64_t usual_limit = 8;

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

class Planning {
 public:
  Planning(Assembly& assembly, const Graph& graph, const Signature& signature, Timetable& table)
      : assembly_(assembly),
        schedule_(assembly.schedule),
        graph_(graph),
        signature_(signature),
        table_(table),
        live_(live_nodes(graph)) {}

  void run() && {
    table_.placements.resize(graph_.nodes().size());
    take_parameters();
    for (const Node& node : graph_.nodes()) {
      if (live_[node.id]) place_early(node);
    }
    place_checks();
    table_.results = request_results();
    for (size_t id = graph_.nodes().size(); id-- > 0;) place_late(graph_.nodes()[id]);
    for (Request& request : table_.requests) place_request(request);
  }

 private:
  Round& round_at(size_t round) {
    if (round >= table_.rounds.size()) table_.rounds.resize(round + 1);
    return table_.rounds[round];
  }

  void bind(const Dim& symbol, size_t round, const Origin& origin) {
    const std::string name = *symbol.symbol_name();
    if (!assembly_.visible.insert(name).second) fail("{}: the size {} is measured twice", describe(origin), name);
    table_.bound[name] = round;
    schedule_.measured[name] = {symbol.bounds(), origin};
  }

  /// The first round in which all have sizes. Those that a body binds for itself are `foreign`.
  size_t round_of(const Symbols& symbols, const Origin& origin, bool foreign = false) const {
    size_t round = 0;
    for (const auto& symbol : symbols) {
      if (const auto found = table_.bound.find(symbol.first); found != table_.bound.end())
        round = std::max(round, found->second);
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
      Placement& placement = table_.placements[input.id()];
      placement.op = parameter.source;
      if (placement.op == nullptr) placement.variable = assembly_.add_variable(input.type(), parameter.storage);
      table_.routine.parameters.push_back(placement.variable);
      if (parameter.certain) continue;
      const Origin& origin = signature_.caller->origin;
      Receive receive{placement.variable, {}, strf("{}: input {} of its body", describe(origin), i)};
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
    return &table_.requests.emplace_back(Request{value, round, std::move(storage), output});
  }

  void use(Value value, size_t first, size_t last) {
    Placement& placement = table_.placements[value.id()];
    placement.first_use = std::min(placement.first_use, first);
    placement.last_use = std::max(placement.last_use, last);
  }

  void read_back(Value value, size_t round, const Measure& measure, const Origin& origin) {
    const Request* requested = request(value, round, plain_storage(value.type()));
    round_at(round).readings.push_back({requested, {-1, measure.symbols, measure.usual}});
    for (const Dim& symbol : measure.symbols) bind(symbol, round + 1, origin);
    if (!schedule_.exchange) schedule_.exchange = origin;
  }

  /// A condition or a limit, as the host has it once the round has read back.
  Dim number(Value value, size_t round, const Origin& origin) {
    const Op& op = table_.op_of(unwrapped(value));
    if (const auto* constant = std::get_if<Constant>(&op)) return constant->value.integer_at(0);
    if (const auto* sizes = std::get_if<Sizes>(&op)) return sizes->values[0];
    Dim symbol = Dim::symbol(strf("?read {}", schedule_.measured.size()), {INT64_MIN, INT64_MAX});
    read_back(value, round, {{symbol}, {usual_limit}}, origin);
    return symbol;
  }

  void place_early(const Node& node) {
    const bool calls = is_one_of<If, Loop>(node.op);
    size_t round = round_of(symbols_used_by(node), node.origin, calls);
    for (const Value input : node.inputs) round = std::max(round, table_.placements[input.id()].ready);
    Placement& placement = table_.placements[node.id];
    placement.ready = round;
    if (!needs_host(node)) return;

    if (calls || is_one_of<Plugin>(node.op)) {
      placement.ready = round + 1;
      calls ? place_call(node, round) : place_plugin(node, round);
    } else if (const auto* measure = std::get_if<Measure>(&node.op)) {
      read_back(node.inputs[0], round, *measure, node.origin);
    } else if (const auto* result = std::get_if<Result>(&node.op)) {
      BodyCall& call = table_.calls.at(node.inputs[0].id());
      call.results.push_back(&node);
      const size_t skipped = is_one_of<Loop>(call.node->op) ? 1 : 0;
      const bool stacked = skipped > 0 && result->index >= std::get<Loop>(call.node->op).carried;
      placement.variable =
          assembly_.add_variable(node.type, stacked ? plain_storage(node.type) : call.outputs[result->index + skipped]);
      Receive receive{placement.variable, {}, strf("{}: result {}", describe(call.node->origin), result->index)};
      for (const int64_t axis : result->measured) {
        const auto same = [&](int64_t other) { return node.type.shape[other] == node.type.shape[axis]; };
        if (std::ranges::any_of(receive.measured, same)) continue;
        bind(node.type.shape[axis], round, call.node->origin);
        receive.measured.push_back(axis);
      }
      round_at(round).receives.push_back(std::move(receive));
    } else if (is_one_of<Seed>(node.op)) {
      placement.variable = assembly_.add_variable(node.type, plain_storage(node.type));
      table_.routine.instructions.emplace_back(DrawSeed{placement.variable});
      if (!schedule_.exchange) schedule_.exchange = node.origin;
    }
  }

  void place_call(const Node& node, size_t round) {
    const std::vector<const Graph*> bodies = bodies_of(node.op);
    const auto* loop = std::get_if<Loop>(&node.op);
    BodyCall& call = table_.calls[node.id] = {.node = &node, .outputs = storage_of_outputs(bodies)};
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
      } else if (is_source(table_.op_of(unwrapped(argument))) && std::ranges::all_of(bodies, fits)) {
        call.arguments.push_back(nullptr);
      } else {
        call.arguments.push_back(request(argument, round, std::nullopt));
      }
    }
    round_at(round).calls.push_back(&call);
  }

  void place_plugin(const Node& node, size_t round) {
    BodyCall& call = table_.calls[node.id] = {.node = &node};
    for (const Type& type : plugin_of(node.op)->outputs) call.outputs.push_back(plain_storage(type));
    for (const Value input : node.inputs) {
      const bool constant = is_one_of<Constant>(table_.op_of(unwrapped(input)));
      call.arguments.push_back(constant ? nullptr : request(input, round, plain_storage(input.type())));
    }
    round_at(round).calls.push_back(&call);
    if (!schedule_.exchange) schedule_.exchange = node.origin;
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
      const size_t round = table_.placements[value.id()].ready;
      if (i == 0 && caller != nullptr && is_one_of<Loop>(caller->op)) {
        table_.routine.condition = number(value, round, caller->origin);
      } else if (grows_at_its_end(i)) {
        const Storage& storage = signature_.outputs[i];
        Growth& growth =
            table_.growths.emplace_back(Growth{{.variable = assembly_.add_variable(value.type(), storage)}});
        for (const Value part : unwrapped(value).node().inputs) growth.parts.push_back(request(part, round, storage));
        table_.rounds[round].growths.push_back(&growth);
        results.push_back(&growth.whole);
      } else {
        results.push_back(request(value, round, signature_.outputs[i], caller == nullptr ? static_cast<int>(i) : -1));
      }
    }
    return results;
  }

  void place_late(const Node& node) {
    const Placement& placement = table_.placements[node.id];
    if (placement.first_use == SIZE_MAX) return;
    if (is_alias(node.op)) use(node.inputs[0], placement.first_use, placement.last_use);
    if (!table_.is_computed(graph_.value(node.id))) return;
    std::vector<Value>& computed = table_.rounds[placement.first_use].computed;
    if (is_one_of<Result>(node.op)) {
      plugin_results_[node.inputs[0].id()].push_back(graph_.value(node.id));
    } else if (is_one_of<Plugin>(node.op)) {
      // It has no value to hand on, so all its results are made in the round of the first that is needed.
      table_.placements[node.id].last_use = placement.first_use;
      for (const Value result : plugin_results_[node.id]) {
        table_.placements[result.id()].first_use = placement.first_use;
        computed.push_back(result);
      }
    }
    if (!is_one_of<Result>(node.op)) computed.push_back(graph_.value(node.id));
    for (const Value input : node.inputs) use(input, placement.first_use, placement.first_use);
  }

  void place_request(Request& request) {
    const Placement& placement = table_.placements[request.value.id()];
    if (serves(schedule_, placement.variable, request)) {
      request.variable = placement.variable;
    } else {
      table_.rounds[table_.is_computed(request.value) ? placement.first_use : request.round].written.push_back(
          &request);
    }
  }

  Assembly& assembly_;
  StagedSchedule& schedule_;
  const Graph& graph_;
  const Signature& signature_;
  Timetable& table_;
  std::vector<bool> live_;
  std::map<int, std::vector<Value>> plugin_results_;  ///< Of those within stages, by node.
};

}  // namespace

const Op& Timetable::op_of(Value value) const {
  const Op* source = placements[value.id()].op;
  return source != nullptr ? *source : value.node().op;
}

bool Timetable::is_computed(Value value) const {
  const Op& op = op_of(value);
  return !is_alias(op) && !is_source(op) && !needs_host(value.node()) && !is_one_of<Input>(op);
}

void plan_rounds(Assembly& assembly, const Graph& graph, const Signature& signature, Timetable& table) {
  Planning(assembly, graph, signature, table).run();
}

bool is_source(const Op& op) { return is_one_of<Constant, Sizes, Iota>(op); }
bool is_alias(const Op& op) { return is_one_of<Identity, Measure, Reindex, Stretch, Reshape>(op); }

Storage plain_storage(const Type& type) { return {type.dtype, row_major(type.rank())}; }

Value unwrapped(Value value) {
  while (is_one_of<Identity, Measure>(value.node().op)) value = value.input(0);
  return value;
}

bool serves(const StagedSchedule& schedule, int variable, const Request& request) {
  if (variable < 0 || request.output >= 0) return false;
  const Variable& held = schedule.variables[variable];
  return held.output < 0 && (!request.storage || held.storage.lies_as(*request.storage));
}

}  // namespace kiln::lowering
