#pragma once

#include <string>

#include "backend/schedule.h"

namespace kiln {

struct LowerOptions {
  Precision precision = Precision::fp32;
  bool half_io = false;           ///< FP32 inputs and outputs are passed as FP16.
  bool channels_last_io = false;  ///< Those with four axes are passed as [N, H, W, C].
};

/// Chooses each value's storage type and layout, and fuses. The same graph and options give the same schedule.
Schedule lower(const Graph& graph, const LowerOptions& options);

/// Whether the group only moves elements, perhaps to another storage type.
bool is_copy(const Group& group);

/// One line for each port and group.
std::string describe(const Schedule& schedule);

}  // namespace kiln
