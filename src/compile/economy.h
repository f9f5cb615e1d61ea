// Trades speed for memory where it costs least.
#pragma once

#include <cstddef>
#include <cstdint>

#include "compile/lineup.h"

namespace kiln {

/// What the kernels of a schedule may take, in bytes.
struct Allowance {
  size_t growth = SIZE_MAX;   ///< For all the packed weights together, beyond the size of the plain ones.
  size_t scratch = SIZE_MAX;  ///< For any one kernel.
};

/// The growth that a schedule gets if the user sets no limit.
size_t usual_growth(const Schedule& schedule);

/// Moves roles to leaner kernels until the lineup is within the allowance, or as near to it as they can come.
void economise(Lineup& lineup, const Allowance& allowance);

}  // namespace kiln
