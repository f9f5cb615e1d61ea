#pragma once

#include "backend/schedule.h"

namespace kiln::lowering {

/// Drops each copy whose source can lie at its destination from the start. This is how producers come to write
/// straight into a Concat or an output.
void remove_copies(Schedule& schedule);

/// Drops groups that write nothing and buffers that nothing uses.
void remove_unused(Schedule& schedule);

}  // namespace kiln::lowering
