#include "compile/round_weights.h"

#include <algorithm>

#include "core/files.h"
#include "runtime/scheduling.h"

namespace kiln {

void round_weights(Graph& graph, const PlanOptions& options) {
  if (std::ranges::any_of(graph.nodes(), [](const Node& node) { return is_control(node.op); })) return;
  std::map<const std::byte*, bool> only_half;
  for (const Buffer& buffer : runtime::schedule_for(graph, options, "cuda").buffers) {
    if (buffer.role != Buffer::Role::constant) continue;
    only_half.try_emplace(buffer.constant.bytes().data.get(), true).first->second &=
        buffer.dtype == stored_as(options.precision);
  }
  for (const Node& node : graph.nodes()) {
    auto* constant = std::get_if<Constant>(&graph.value(node.id).node().op);
    if (constant == nullptr || constant->value.dtype() != DType::f32) continue;
    const Blob exact = constant->value.bytes();
    if (!only_half[exact.data.get()]) continue;
    constant->value = constant->value.converted(stored_as(options.precision));
    release_pages(exact);
  }
}

}  // namespace kiln
