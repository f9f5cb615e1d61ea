#include "compile/round_weights.h"

#include <map>

#include "compile/numerics.h"
#include "core/files.h"
#include "runtime/scheduling.h"

namespace kiln {

void round_weights(Graph& graph, const PlanOptions& options) {
  const DType half = stored_as(options.precision);
  std::map<const std::byte*, bool> only_half;  // By the address of the elements.
  for (const Buffer& buffer : runtime::schedule_for(graph, options, "cuda").buffers) {
    if (buffer.role != Buffer::Role::constant) continue;
    only_half.try_emplace(buffer.constant.bytes().data.get(), true).first->second &= buffer.dtype == half;
  }
  for (Node* node : all_nodes(graph)) {
    auto* constant = std::get_if<Constant>(&node->op);
    if (constant == nullptr || constant->value.dtype() != DType::f32) continue;
    const Blob exact = constant->value.bytes();
    if (!only_half[exact.data.get()]) continue;
    constant->value = constant->value.converted(half);
    release_pages(exact);
  }
}

}  // namespace kiln
