#include "graph/symbols.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "core/error.h"
#include "graph/plugin_use.h"

namespace kiln {
namespace {

void collect(const Shape& shape, Symbols& symbols) {
  for (const Dim& size : shape) size.collect_symbols(symbols);
}

/// Also those that its Inputs take by themselves, which no outer node binds.
void collect_outer(const Graph& body, Symbols& symbols) {
  Symbols used;
  for (const Check& check : body.checks) used.merge(symbols_used_by(check));
  for (const Node& node : body.nodes()) used.merge(symbols_used_by(node));
  for (const Node& node : body.nodes()) {
    for (const auto& bound : symbols_bound_by(node)) used.erase(bound.first);
  }
  symbols.merge(used);
}

std::map<std::string, int> binders_in(const Graph& graph) {
  std::map<std::string, int> binders;
  for (const Node& node : graph.nodes()) {
    if (!is_control(node.op)) continue;
    for (const auto& bound : symbols_bound_by(node)) binders.emplace(bound.first, node.id);
  }
  return binders;
}

std::vector<int> binders_of(const Symbols& symbols, const std::map<std::string, int>& binders) {
  std::vector<int> found;
  for (const auto& symbol : symbols) {
    if (const auto binder = binders.find(symbol.first); binder != binders.end()) found.push_back(binder->second);
  }
  return found;
}

}  // namespace

Symbols symbols_bound_by(const Node& node) {
  Symbols symbols;
  if (const auto* measure = std::get_if<Measure>(&node.op)) collect(measure->symbols, symbols);
  if (const auto* result = std::get_if<Result>(&node.op)) {
    for (const int64_t axis : result->measured) result->type.shape[axis].collect_symbols(symbols);
  }
  return symbols;
}

Symbols symbols_used_by(const Node& node) {
  Symbols symbols;
  collect(node.type.shape, symbols);
  for_each_size(node.op, [&](const Dim& size) { size.collect_symbols(symbols); });
  for (const Graph* body : bodies_of(node.op)) collect_outer(*body, symbols);
  if (const PluginUse* plugin = plugin_of(node.op)) collect(plugin->dims(), symbols);
  for (const auto& bound : symbols_bound_by(node)) symbols.erase(bound.first);
  return symbols;
}

Symbols symbols_used_by(const Check& check) {
  Symbols symbols;
  check.left.collect_symbols(symbols);
  check.right.collect_symbols(symbols);
  return symbols;
}

bool is_decided(const Check& check, const Bindings& sizes) {
  return std::ranges::all_of(symbols_used_by(check), [&](const auto& symbol) { return sizes.contains(symbol.first); });
}

bool is_met(const Check& check, const Bindings& sizes) {
  try {
    return check.holds(sizes);
  } catch (const Failure&) {
    return false;
  }
}

std::vector<bool> live_nodes(const Graph& graph) {
  const std::map<std::string, int> binders = binders_in(graph);
  std::multimap<int, int> checked_with;
  for (size_t i = 0; i < graph.checks.size() && !binders.empty(); ++i) {
    const std::vector<int> together = binders_of(symbols_used_by(graph.checks[i]), binders);
    for (const int one : together) {
      for (const int other : together) checked_with.emplace(one, other);
    }
  }

  std::vector<bool> live(graph.nodes().size());
  std::vector<int> pending;
  const auto reach = [&](int id) {
    if (!live[id]) pending.push_back(id);
    live[id] = true;
  };
  for (const Value input : graph.inputs()) reach(input.id());
  for (const Output& output : graph.outputs) reach(output.value.id());
  while (!pending.empty()) {
    const Node& node = graph.nodes()[pending.back()];
    pending.pop_back();
    for (const Value input : node.inputs) reach(input.id());
    if (binders.empty()) continue;
    std::ranges::for_each(binders_of(symbols_used_by(node), binders), reach);
    for (auto [other, end] = checked_with.equal_range(node.id); other != end; ++other) reach(other->second);
  }
  return live;
}

std::vector<Check> live_checks(const Graph& graph, const std::vector<bool>& live) {
  if (graph.checks.empty()) return {};
  const std::map<std::string, int> binders = binders_in(graph);
  std::vector<Check> checks = graph.checks;
  std::set<std::tuple<Check::Relation, std::string, std::string>> seen;
  std::erase_if(checks, [&](const Check& check) {
    if (!seen.emplace(check.relation, check.left.text(), check.right.text()).second) return true;
    return std::ranges::any_of(binders_of(symbols_used_by(check), binders), [&](int id) { return !live[id]; });
  });
  return checks;
}

}  // namespace kiln
