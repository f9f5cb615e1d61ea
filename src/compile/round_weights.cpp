#include "compile/round_weights.h"

#include <map>

#include "core/files.h"
#include "runtime/scheduling.h"

namespace kiln {
namespace {

/// By the address of the elements.
using OnlyHalf = std::map<const std::byte*, bool>;

void round_constants(const Graph& graph, OnlyHalf& only_half, DType half) {
  for (const Node& node : graph.nodes()) {
    for (const Graph* body : bodies_of(node.op)) round_constants(*body, only_half, half);
    auto* constant = std::get_if<Constant>(&graph.value(node.id).node().op);
    if (constant == nullptr || constant->value.dtype() != DType::f32) continue;
    const Blob exact = constant->value.bytes();
    if (!only_half[exact.data.get()]) continue;
    constant->value = constant->value.converted(half);
    release_pages(exact);
  }
}

}  // namespace

void round_weights(Graph& graph, const PlanOptions& options) {
  const DType half = stored_as(options.precision);
  OnlyHalf only_half;
  for (const Buffer& buffer : runtime::schedule_for(graph, options, "cuda").buffers) {
    if (buffer.role != Buffer::Role::constant) continue;
    only_half.try_emplace(buffer.constant.bytes().data.get(), true).first->second &= buffer.dtype == half;
  }
  round_constants(graph, only_half, half);
}

}  // namespace kiln
