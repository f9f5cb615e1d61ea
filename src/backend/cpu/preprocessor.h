#pragma once

#include <memory>

#include "backend/cpu/passes.h"

namespace kiln::cpu {

std::unique_ptr<Preprocessor> make_preprocessor(Machine& machine);

}  // namespace kiln::cpu
