// The reference for a fused group: its operator, then its epilogue.
#pragma once

#include <vector>

#include "backend/schedule.h"

namespace kiln::reference {

/// `inputs` are the operands and then the extras, in host memory, each pointing at its element 0. The result is dense
/// in the shape of the group's output. A floating one is f64 and unrounded; any other has the epilogue's type.
Tensor evaluate(const Group& group, const std::vector<Strided>& inputs, const Bindings& sizes = {});

/// As `evaluate`, but only the elements at these row-major positions, as a vector.
Tensor sample(const Group& group, const std::vector<Strided>& inputs, const Ints& positions,
              const Bindings& sizes = {});

}  // namespace kiln::reference
