#include "graph/given_graph.h"

#include <deque>

#include "graph/symbols.h"

namespace kiln {

void transfer_nodes(const GivenGraph& from, const std::vector<bool>& live, Graph& to,
                    const std::function<Value(Node)>& add) {
  to.checks = live_checks(*from, live);
  to.question = from->question;
  // By number, since the nodes may be gone by the time that they are needed.
  std::vector<int> edges;
  for (size_t id = 0; id < live.size(); ++id) {
    if (!live[id]) continue;
    for (const Value input : from->nodes()[id].inputs) edges.push_back(input.id());
  }
  for (const Output& output : from->outputs) edges.push_back(output.value.id());

  const bool spends = from.owned() != nullptr;
  std::deque<Node> left;
  if (spends) left.swap(const_cast<std::deque<Node>&>(from->nodes()));
  std::vector<Value> moved(live.size());
  auto edge = edges.begin();
  for (size_t id = 0; id < live.size(); ++id) {
    if (live[id]) {
      Node node = spends ? std::move(left.front()) : Node(from->nodes()[id]);
      for (Value& input : node.inputs) input = moved[*edge++];
      moved[id] = add(std::move(node));
    }
    if (spends) left.pop_front();
  }
  for (const Output& output : from->outputs) to.outputs.push_back({output.name, moved[*edge++]});
  to.stamp.clear();
}

Value add_node(Graph& graph, Node node) {
  graph.stamp = std::move(node.origin);
  const Value value = graph.add(std::move(node.op), std::move(node.inputs));
  value.node().names = std::move(node.names);
  value.node().numerics = node.numerics;
  return value;
}

}  // namespace kiln
