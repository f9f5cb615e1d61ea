// Turns the products of a simplified graph into products of bytes.
#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"

namespace kiln {

/// `chosen` for a product that could take bytes, as far as the graph tells; `none` for what is no product of floats.
Numerics::Int8 suitability_for_bytes(Value x);

/// The products that a Map finishes. Any other node is its own.
std::vector<Value> hosts_of(Value x);

/// For each node, whether `quantize` may ask for its limit.
std::vector<bool> may_be_quantized(const Graph& graph);

/// The computed tensors that a product's input only moves, and that are rounded to bytes in its place.
std::vector<Value> sources_of_bytes(Value product);

struct Quantization {
  /// For each node, the magnitude beyond which its bytes saturate. A tensor that is never negative becomes u8, and any
  /// other i8.
  std::vector<float> limits;
  /// Whether one of two products that are added also waits in bytes. That saves a GPU's bandwidth.
  bool narrows_addends = false;
  /// See `Target::prefers_small_pairs`. It costs the weights less than a bit.
  bool keeps_pairs_small = false;
};

/// For each node that gets bytes, what one of them stands for. Tensors that share a scale take the coarsest.
std::vector<float> steps_of_bytes(const Graph& graph, const Quantization& how);

/// Rewrites the products whose `Numerics::int8` is `chosen`. Weights get a scale for each channel. All scales are
/// constants and no numbers in expressions, so that layers of one shape share their kernels.
std::unique_ptr<Graph> quantize(const Graph& graph, const Quantization& how);

}  // namespace kiln
