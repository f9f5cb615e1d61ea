// Tells each kernel of a run how to make the most of a GPU's L2 cache.
#pragma once

#include "runtime/layout.h"

namespace kiln::runtime {

/// Sets `upcoming` and `backwards` in the arguments of each step.
void add_cache_hints(const Layout& layout, std::vector<Arguments>& arguments);

}  // namespace kiln::runtime
