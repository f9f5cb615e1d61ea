#pragma once

#include "runtime/engine.h"

namespace kiln {

/// An observer of a run, which fails at the first kernel that makes a NaN, or an infinity that the model did not ask
/// for.
void stop_at_first_nan(const runtime::ObservedStep& step);

}  // namespace kiln
