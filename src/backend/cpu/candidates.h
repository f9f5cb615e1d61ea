#pragma once

#include <memory>
#include <vector>

#include "backend/cpu/passes.h"

namespace kiln::cpu {

std::vector<Candidate> list_candidates(Machine& machine, const Group& group, const Bindings& sizes);
/// Null if the group has no kernel of that name on this machine.
std::unique_ptr<Kernel> load_kernel(Machine& machine, const KernelChoice& choice, Weights& weights);

}  // namespace kiln::cpu
