// Faults of Kiln's own, for a diff to find.
#pragma once

#include <string>

#include "diagnose/diff.h"

namespace kiln::testing {

/// The CPU kernel that runs the user's node gets every seventh element of its result wrong.
void plant_wrong_kernel(const std::string& node, BuildSettings& settings);
/// A rule takes the user's node, which adds, for a maximum. One such node can be planted at a time.
void plant_wrong_rewrite(const std::string& node, BuildSettings& settings);

}  // namespace kiln::testing
