#include "import/prune.h"

#include "graph/given_graph.h"
#include "graph/symbols.h"

namespace kiln {

std::unique_ptr<Graph> without_dead_nodes(const Graph& graph, const std::vector<Value>& inputs) {
  const std::vector<bool> live = live_nodes(graph);
  auto kept = std::make_unique<Graph>();
  kept->checks = live_checks(graph, live);
  kept->question = graph.question;
  std::vector<Value> moved(live.size());
  const auto keep = [&](Node node) {
    const int id = node.id;
    for (Value& operand : node.inputs) operand = moved[operand.id()];
    moved[id] = add_node(*kept, std::move(node));
  };
  for (const Value input : inputs) keep(input.node());
  for (const Node& node : graph.nodes()) {
    if (live[node.id] && !std::holds_alternative<Input>(node.op)) keep(node);
  }
  kept->stamp.clear();
  for (const Output& output : graph.outputs) kept->outputs.push_back({output.name, moved[output.value.id()]});
  return kept;
}

std::vector<Value> inputs_in_use(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<bool> read(live.size());
  for (const Output& output : graph.outputs) read[output.value.id()] = true;
  for (const Node& node : graph.nodes()) {
    if (!live[node.id]) continue;
    for (const Value input : node.inputs) read[input.id()] = true;
  }
  std::vector<Value> inputs = graph.inputs();
  std::erase_if(inputs, [&](Value input) { return !read[input.id()]; });
  return inputs;
}

}  // namespace kiln
