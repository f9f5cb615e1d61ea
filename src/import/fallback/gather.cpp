#include "import/fallback/gather.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "graph/given_graph.h"
#include "graph/symbols.h"
#include "import/fallback/turns.h"
#include "import/plugins.h"

namespace kiln {
namespace {

/// For each node, whether something outside its own turn reads it, or anything uses a size that it binds.
std::vector<bool> used_beyond_turn(const Graph& graph, const std::vector<std::vector<int>>& needs,
                                   const std::vector<int>& turns) {
  std::vector<bool> used(turns.size());
  Symbols checked;
  for (const Check& check : graph.checks) checked.merge(symbols_used_by(check));
  for (const Output& output : graph.outputs) used[output.value.id()] = true;
  for (const Node& node : graph.nodes()) {
    for (size_t i = 0; i < needs[node.id].size(); ++i) {
      const int need = needs[node.id][i];
      if (turns[need] != turns[node.id] || i >= node.inputs.size()) used[need] = true;
    }
    for (const auto& symbol : symbols_bound_by(node)) used[node.id] = used[node.id] || checked.contains(symbol.first);
  }
  return used;
}

/// The outputs of a piece. A size that is bound within it is not known before it runs, so each output that has such a
/// size measures it anew.
class PieceOutputs {
 public:
  PieceOutputs(PluginUse& piece, size_t& symbols_made) : piece_(piece), symbols_made_(symbols_made) {}

  /// For every Result within the piece, in order.
  void note_sizes(Value member) {
    const Result& result = *member.as<Result>();
    const PluginUse& alone = *plugin_of(member.input(0).node().op);
    auto usual = alone.usual.begin() + static_cast<int64_t>(first_usual_size(alone, result.index));
    for (const int64_t axis : result.measured) bound_inside_[*member.dim(axis).symbol_name()] = as_usual(*usual++);
  }

  /// Makes it an output of the piece.
  Result add(Value member) {
    const Result& former = *member.as<Result>();
    Result result{std::ssize(piece_.outputs), former.type, {}};
    Type& declared = piece_.outputs.emplace_back(former.type);
    for (int64_t axis = 0; axis < declared.rank(); ++axis) {
      const Dim& size = member.dim(axis);
      if (as_usual(size) == size) continue;
      if (std::ranges::count(former.measured, axis) == 0) {
        result.type.shape[axis] = Dim::symbol(strf("?cut{}", symbols_made_++), any_count);
      }
      result.measured.push_back(axis);
      declared.shape[axis] = PluginUse::from_data;
      piece_.usual.push_back(as_usual(size));
    }
    return result;
  }

 private:
  Dim as_usual(const Dim& size) const {
    return size.substitute([&](const Dim::Atom& symbol) {
      const auto found = bound_inside_.find(symbol.name);
      return found != bound_inside_.end() ? found->second : Dim::symbol(symbol.name, symbol.bounds);
    });
  }

  PluginUse& piece_;
  size_t& symbols_made_;
  std::map<std::string, Dim> bound_inside_;  ///< With their usual sizes.
};

class Gatherer {
 public:
  Gatherer(const Errands& errands, const Dialect& dialect) : errands_(errands), dialect_(dialect) {}

  void gather(const Graph& graph, Graph& to) {
    const std::vector<std::vector<int>> needs = needs_of(graph);
    const std::vector<int> turns =
        earliest_turns(graph, needs, [&](const Node& node) { return errand_of(node) != nullptr; });
    const std::vector<bool> used = used_beyond_turn(graph, needs, turns);

    to.checks = graph.checks;
    to.question = graph.question;
    Values moved(turns.size());
    for (const auto& [turn, members] : nodes_by_turn(graph, turns)) {
      is_guests_turn(turn) ? add_piece(members, used, moved, to) : add_own_nodes(members, moved, to);
    }
    to.stamp.clear();
    for (const Output& output : graph.outputs) to.outputs.push_back({output.name, moved[output.value.id()]});
  }

 private:
  const Errand* errand_of(const Node& node) const {
    const auto* plugin = std::get_if<Plugin>(&node.op);
    const auto found = plugin != nullptr ? errands_.find(plugin->use) : errands_.end();
    return found == errands_.end() ? nullptr : &found->second;
  }

  void add_own_nodes(const Values& members, Values& moved, Graph& to) {
    const auto gather_in = [&](Body& body) {
      const auto inner = std::make_shared<Graph>();
      gather(*body.graph, *inner);
      body.graph = inner;
    };
    for (const Value member : members) {
      Node node = member.node();
      for (Value& input : node.inputs) input = moved[input.id()];
      if (auto* branch = std::get_if<If>(&node.op)) gather_in(branch->then), gather_in(branch->otherwise);
      if (auto* loop = std::get_if<Loop>(&node.op)) gather_in(loop->body);
      moved[member.id()] = add_node(to, std::move(node));
    }
  }

  /// Adds one node for the errands among `members`, and those of their Results that are `used`.
  void add_piece(const Values& members, const std::vector<bool>& used, Values& moved, Graph& to) {
    PieceWriter writer(dialect_);
    PluginUse use = use_of(plugin_of(members[0].node().op)->definition);
    PieceOutputs outputs(use, symbols_made_);
    std::vector<std::string> names;
    std::vector<std::pair<Value, Result>> results;
    for (const Value member : members) {
      if (const Errand* errand = errand_of(member.node())) {
        writer.add(*errand, member.node().inputs);
        continue;
      }
      const Errand& maker = *errand_of(member.input(0).node());
      writer.name(member, writer.output_name(*maker.parts.back().fragment, maker.outputs[member.as<Result>()->index]));
      outputs.note_sizes(member);
      if (!used[member.id()]) continue;
      names.push_back(writer.name_of(member));
      results.emplace_back(member, outputs.add(member));
    }

    use.attributes = writer.attributes(names);
    use.in_stage = false;
    Values inputs = writer.inputs();
    for (Value& input : inputs) input = moved[input.id()];
    to.stamp = writer.origin();
    const Value piece = to.add(Plugin{std::make_shared<const PluginUse>(std::move(use))}, inputs);
    for (const auto& [member, result] : results) {
      to.stamp = member.node().origin;
      Value value = to.add(result, {piece});
      if (value.shape() != member.shape()) value = to.add(Reshape{member.shape()}, {value});
      value.node().names = member.node().names;
      moved[member.id()] = value;
    }
  }

  const Errands& errands_;
  const Dialect& dialect_;
  size_t symbols_made_ = 0;
};

}  // namespace

void gather_pieces(const Graph& graph, const Errands& errands, const Dialect& dialect, Graph& to) {
  Gatherer(errands, dialect).gather(graph, to);
}

}  // namespace kiln
