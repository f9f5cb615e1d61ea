#pragma once

#include <optional>

#include "backend/cpu/passes.h"

namespace kiln::cpu {

std::optional<int64_t> first_mismatch(Machine& machine, const Comparison& comparison);

}  // namespace kiln::cpu
