#include "optimize/lowering/exact.h"

#include <algorithm>
#include <ranges>

namespace kiln::lowering {
namespace {

bool only_moves(const Node& node) {
  return is_one_of<Identity, Reindex, Stretch, Reshape, Concat, Gather, Scatter>(node.op);
}

}  // namespace

std::vector<bool> must_stay_exact(const Graph& graph, const std::vector<std::optional<Storage>>& outputs) {
  std::vector<bool> exact(graph.nodes().size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Value value = graph.outputs[i].value;
    if (outputs[i] && outputs[i]->wide && is_floating(value.dtype())) exact[value.id()] = true;
  }
  for (const Node& node : graph.nodes() | std::views::reverse) {
    const bool passes_on = exact[node.id] && (only_moves(node) || is_one_of<Map>(node.op));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool needs = is_one_of<BitCast, Sort, Suppress>(node.op) || (is_one_of<RoiAlign>(node.op) && i == 1);
      if ((needs || passes_on) && is_floating(node.inputs[i].dtype())) exact[node.inputs[i].id()] = true;
    }
  }
  for (const Node& node : graph.nodes()) {
    const bool inherits = only_moves(node) && std::ranges::any_of(node.inputs, [&](Value x) { return exact[x.id()]; });
    if (is_floating(node.type.dtype) && (inherits || is_one_of<BitCast, Accumulate>(node.op))) exact[node.id] = true;
  }
  return exact;
}

}  // namespace kiln::lowering
