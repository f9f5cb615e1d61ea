#pragma once

#include "plan/plan.h"

namespace kiln {

/// Weights that a GPU holds only in FP16 take half the room in the plan too. The schedule stays as it was.
void round_weights(Graph& graph, const PlanOptions& options);

}  // namespace kiln
