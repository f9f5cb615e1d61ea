#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace kiln {

/// A graph that is either lent or handed over. One that is handed over is freed while its successor is built, so a
/// large graph is in memory once.
class GivenGraph {
 public:
  GivenGraph(const Graph& graph) : graph_(&graph) {}  // NOLINT(google-explicit-constructor)
  GivenGraph(std::unique_ptr<Graph> graph)            // NOLINT(google-explicit-constructor)
      : graph_(graph.get()), owned_(std::move(graph)) {}

  const Graph& operator*() const { return *graph_; }
  const Graph* operator->() const { return graph_; }
  /// Null if it is lent.
  Graph* owned() const { return owned_.get(); }

 private:
  const Graph* graph_;
  std::unique_ptr<Graph> owned_;
};

/// Calls `add` with each live node in order, its inputs already those in `to`, and gives `to` the outputs, the question
/// and the live checks. `add` returns what stands for the node. A graph that was handed over has no nodes afterwards.
void transfer_nodes(const GivenGraph& from, const std::vector<bool>& live, Graph& to,
                    const std::function<Value(Node)>& add);

/// Adds the node as it is, with its origin and names.
Value add_node(Graph& graph, Node node);

}  // namespace kiln
