#include "import/appends.h"

#include <algorithm>

#include "graph/builder.h"
#include "graph/symbols.h"
#include "import/prune.h"

namespace kiln {
namespace {

Value part_after(const Foresight& body, Value whole, Value successor) {
  const auto* op = successor.as<Concat>();
  if (op == nullptr || successor.node().inputs.size() < 2 || successor.input(0) != whole) return {};
  const Value part = concat({successor.node().inputs.begin() + 1, successor.node().inputs.end()}, op->axis);
  for (int axis = 0; axis < part.rank(); ++axis) {
    if (body.owns(part.dim(axis)) || (axis != op->axis && part.dim(axis) != whole.dim(axis))) return {};
  }
  return part;
}

Symbols symbols_in_use(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  Symbols used;
  for (const Check& check : live_checks(graph, live)) used.merge(symbols_used_by(check));
  for (const Node& node : graph.nodes()) {
    if (live[node.id] && !std::holds_alternative<Input>(node.op)) used.merge(symbols_used_by(node));
  }
  return used;
}

}  // namespace

Values appended_parts(Foresight& body, const Values& carried, const Values& successors, const Values& others) {
  Graph& graph = body.graph();
  Values parts;
  for (size_t i = 0; i < carried.size(); ++i) parts.push_back(part_after(body, carried[i], successors[i]));
  // One that has to be carried after all may read another.
  for (bool changed = true; changed && std::ranges::any_of(parts, &Value::operator bool);) {
    for (const Value value : others) graph.outputs.push_back({"", value});
    for (size_t i = 0; i < parts.size(); ++i) graph.outputs.push_back({"", parts[i] ? parts[i] : successors[i]});
    const Values read = inputs_in_use(graph);
    const Symbols used = symbols_in_use(graph);
    graph.outputs.clear();
    changed = false;
    for (size_t i = 0; i < parts.size(); ++i) {
      if (!parts[i]) continue;
      const Dim& length = carried[i].dim(successors[i].as<Concat>()->axis);
      const bool length_read = body.owns(length) && used.contains(length.symbol_name().value_or(""));
      if (!length_read && std::ranges::find(read, carried[i]) == read.end()) continue;
      parts[i] = {};
      changed = true;
    }
  }
  return parts;
}

}  // namespace kiln
