#include "graph/port_types.h"

#include <utility>

#include "core/error.h"
#include "graph/builder.h"
#include "graph/given_graph.h"
#include "graph/symbols.h"

namespace kiln {

std::vector<DType> port_types(const Graph& graph) {
  std::vector<DType> types;
  for (const Value input : graph.inputs()) types.push_back(input.dtype());
  if (graph.question) {
    for (const auto& output : graph.question->outputs) types.push_back(output.second);
  } else {
    for (const Output& output : graph.outputs) types.push_back(output.value.dtype());
  }
  return types;
}

std::unique_ptr<Graph> with_port_types(std::unique_ptr<Graph> graph, const std::vector<DType>& types) {
  if (types == port_types(*graph)) return graph;
  if (graph->question)
    fail("inputs and outputs must keep their types, since {}; fix that with --set or --shape", graph->question->why);
  auto retyped = std::make_unique<Graph>();
  auto type = types.begin();
  const std::vector<bool> live = live_nodes(*graph);
  transfer_nodes(std::move(graph), live, *retyped, [&](Node node) {
    auto* input = std::get_if<Input>(&node.op);
    if (input == nullptr) return add_node(*retyped, std::move(node));
    const DType inner = std::exchange(input->type.dtype, *type++);
    return cast(add_node(*retyped, std::move(node)), inner);
  });
  for (Output& output : retyped->outputs) output.value = cast(output.value, *type++);
  return retyped;
}

}  // namespace kiln
