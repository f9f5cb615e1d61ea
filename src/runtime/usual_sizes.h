// The sizes that stages are tuned for, since no data is at hand to measure them.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "optimize/stages.h"

namespace kiln::runtime {

struct UsualSizes {
  Bindings sizes;
  /// The symbols of checks that these sizes fail. A kernel that depends on one could reach outside its tensors.
  std::set<std::string> doubtful;
};

/// For each stage, given the sizes of the inputs' dimensions.
std::vector<UsualSizes> usual_sizes(const StagedSchedule& schedule, const Bindings& input_sizes);

}  // namespace kiln::runtime
