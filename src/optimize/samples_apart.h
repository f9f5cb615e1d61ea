// Proves that a graph treats each sample of its batch by itself, so that the batch can run a slice at a time.
#pragma once

#include <memory>
#include <string>

#include "graph/graph.h"

namespace kiln {

struct SamplesApart {
  Dim batch;                     ///< The first size of the first input that has any axes.
  std::unique_ptr<Graph> graph;  ///< The same with another size for the batch. Null if the proof fails.
  std::string obstacle;          ///< Why it does.
};

/// Inputs with another first size are shared by all samples. Every output must have the batch as its first axis.
SamplesApart with_batch_of(const Graph& graph, const Dim& slice);

}  // namespace kiln
