// Checks on values that come from data. A check whose symbols no output needs is dropped with their Measure, so these
// return a tensor that needs them.
#pragma once

#include <string_view>

#include "import/foresight.h"

namespace kiln {

/// The elements of `x`, but computed only once the symbols of `size` are bound, and their checks have passed.
Value after_checks_on(const Dim& size, Value x);
/// The same, for a run that fails with `need` unless the boolean `holds`, of no axes, is true.
Value provided_that(Foresight& foresight, Value holds, std::string_view need, Value x);

}  // namespace kiln
