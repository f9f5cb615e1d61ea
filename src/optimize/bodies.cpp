#include "optimize/bodies.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "graph/given_graph.h"
#include "graph/symbols.h"

namespace kiln {
namespace {

/// `edit` may change a node's operator and leave out operands. The node has its former id, but its new operands.
std::unique_ptr<Graph> copy_nodes(const Graph& graph, const std::vector<bool>& kept,
                                  const std::function<void(Node&)>& edit = {}) {
  auto copy = std::make_unique<Graph>();
  transfer_nodes(graph, kept, *copy, [&](Node node) {
    if (edit) edit(node);
    return add_node(*copy, std::move(node));
  });
  return copy;
}

/// For each node, whether another or an output takes it.
std::vector<bool> taken_values(const Graph& graph) {
  std::vector<bool> taken(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    for (const Value input : node.inputs) taken[input.id()] = true;
  }
  for (const Output& output : graph.outputs) taken[output.value.id()] = true;
  return taken;
}

/// Captured values are the last `count` inputs of the node and of each body.
void drop_idle_captures(const std::vector<Body*>& bodies, std::vector<Value>& inputs, size_t count) {
  std::set<size_t> idle;  // Counted from the end.
  for (size_t back = 1; back <= count; ++back) idle.insert(back);
  const auto parameter = [](const Body* body, size_t back) { return *(body->graph->inputs().end() - back); };
  for (const Body* body : bodies) {
    const std::vector<bool> taken = taken_values(*body->graph);
    std::erase_if(idle, [&](size_t back) {
      // One with another shape than its argument may bind a symbol.
      return taken[parameter(body, back).id()] || parameter(body, back).shape() != (inputs.end() - back)->shape();
    });
  }
  if (idle.empty()) return;
  for (Body* body : bodies) {
    std::vector<bool> kept(body->graph->nodes().size(), true);
    for (const size_t back : idle) kept[parameter(body, back).id()] = false;
    body->graph = copy_nodes(*body->graph, kept);
  }
  const size_t total = inputs.size();
  for (const size_t back : idle) inputs.erase(inputs.begin() + (total - back));
}

/// `results` are the ones to keep.
void rewrite_bodies(Op& op, std::vector<Value>& inputs, const std::set<int64_t>& results, const GraphRewrite& rewrite) {
  auto* loop = std::get_if<Loop>(&op);
  const std::vector<Body*> bodies =
      loop != nullptr ? std::vector{&loop->body} : std::vector{&std::get<If>(op).then, &std::get<If>(op).otherwise};
  const int64_t conditions = loop != nullptr ? 1 : 0;
  for (Body* body : bodies) {
    const auto copy = copy_nodes(*body->graph, std::vector<bool>(body->graph->nodes().size(), true));
    const std::vector<Output> all = copy->outputs;
    copy->outputs.resize(conditions);
    for (const int64_t index : results) copy->outputs.push_back(all[conditions + index]);
    body->graph = rewrite(*copy);
  }
  drop_idle_captures(bodies, inputs, inputs.size() - (loop != nullptr ? 2 + loop->carried : 1));
}

}  // namespace

std::unique_ptr<Graph> with_bodies_rewritten(const Graph& graph, const GraphRewrite& rewrite) {
  if (std::ranges::all_of(graph.nodes(), [](const Node& node) { return bodies_of(node.op).empty(); })) return nullptr;
  const std::vector<bool> live = live_nodes(graph);
  std::map<int, std::set<int64_t>> results;  // By node.
  for (const Node& node : graph.nodes()) {
    const auto* result = std::get_if<Result>(&node.op);
    if (result != nullptr && live[node.id]) results[node.inputs[0].id()].insert(result->index);
    const auto* loop = std::get_if<Loop>(&node.op);
    for (int64_t i = 0; loop != nullptr && i < loop->carried; ++i) results[node.id].insert(i);
  }
  return copy_nodes(graph, live, [&](Node& node) {
    if (auto* result = std::get_if<Result>(&node.op); result != nullptr && node.inputs[0].as<Plugin>() == nullptr) {
      const std::set<int64_t>& kept = results[graph.value(node.id).input(0).id()];
      result->index = std::distance(kept.begin(), kept.find(result->index));
    } else if (!bodies_of(node.op).empty()) {
      rewrite_bodies(node.op, node.inputs, results[node.id], rewrite);
    }
  });
}

}  // namespace kiln
