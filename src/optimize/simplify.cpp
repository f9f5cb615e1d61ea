#include "optimize/simplify.h"

#include <algorithm>
#include <utility>

#include "optimize/bodies.h"
#include "optimize/rules/rules.h"

namespace kiln {

std::unique_ptr<Graph> simplify(GivenGraph graph, const Log& log, size_t most_steps, RewriteStep* last,
                                const Rules& further) {
  using namespace rules;
  std::unique_ptr<Graph> outer =
      with_bodies_rewritten(*graph, [&](const Graph& body) { return simplify(body, log, most_steps, last, further); });
  if (outer != nullptr) graph = std::move(outer);
  const bool has_bytes = std::ranges::any_of(graph->nodes(), [](const Node& node) { return is_byte(node.type.dtype); });
  Rewriter rewriter(std::move(graph), log, most_steps, last);
  if (has_bytes) rewriter.once(dequantized_products());
  // Until the Maps are merged each applies one function, so that a pattern need not know how a model grouped them.
  const Rules tidy = movement() + constants() + algebra();
  rewriter.repeat(tidy);
  rewriter.repeat(tidy + activations() + norms() + attention());
  rewriter.repeat(further + tidy + windows() + affine());
  rewriter.repeat(map_merging());
  rewriter.once(sibling_products());
  rewriter.repeat(movement() + constants() + map_merging() + dense_constants());
  return rewriter.finish();
}

}  // namespace kiln
