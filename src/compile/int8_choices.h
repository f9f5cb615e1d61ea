// Tells which products of a graph run in INT8, and why the others do not.
#pragma once

#include <string_view>
#include <vector>

#include "plan/plan.h"

namespace kiln {

/// A product of a finished graph.
struct Int8Choice {
  Origin origin;
  std::string_view op;
  /// "int8", or a word for why not. "model" is for those that the model itself gives bytes.
  std::string_view choice;
  bool in_bytes = false;
  double multiply_adds = 0;  ///< At the usual sizes; 0 if data decides them.
};

/// Empty unless the graph has products of bytes, or was meant to.
std::vector<Int8Choice> int8_choices(const Graph& graph, const PlanOptions& options);

std::string_view name_of(Numerics::Int8 choice);

}  // namespace kiln
