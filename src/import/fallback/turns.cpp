#include "import/fallback/turns.h"

#include <algorithm>
#include <map>
#include <string>

#include "graph/symbols.h"

namespace kiln {

std::vector<std::vector<int>> needs_of(const Graph& graph) {
  std::map<std::string, int> binders;
  std::vector<std::vector<int>> all;
  for (const Node& node : graph.nodes()) {
    std::vector<int>& needs = all.emplace_back();
    for (const Value input : node.inputs) needs.push_back(input.id());
    for (const auto& symbol : binders.empty() ? Symbols() : symbols_used_by(node)) {
      if (const auto binder = binders.find(symbol.first); binder != binders.end()) needs.push_back(binder->second);
    }
    for (const auto& symbol : symbols_bound_by(node)) binders.emplace(symbol.first, node.id);
  }
  return all;
}

std::vector<int> earliest_turns(const Graph& graph, const std::vector<std::vector<int>>& needs,
                                const std::function<bool(const Node&)>& is_guest) {
  std::vector<int> turns;
  for (const Node& node : graph.nodes()) {
    int turn = 0;
    for (const int need : needs[node.id]) turn = std::max(turn, turns[need]);
    const bool guest = is_guest(std::holds_alternative<Result>(node.op) ? node.inputs[0].node() : node);
    turns.push_back(is_guests_turn(turn) == guest ? turn : turn + 1);
  }
  return turns;
}

std::map<int, std::vector<Value>> nodes_by_turn(const Graph& graph, const std::vector<int>& turns) {
  std::map<int, std::vector<Value>> all;
  for (const Node& node : graph.nodes()) all[turns[node.id]].push_back(graph.value(node.id));
  return all;
}

}  // namespace kiln
