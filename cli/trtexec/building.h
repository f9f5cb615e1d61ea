#pragma once

#include "flags.h"

namespace kiln::cli::trtexec {

/// Builds the model as the flags say.
PlanData plan_from(const Flags& flags, const Log& log);

/// By the inputs' own names. Fails, naming `flag`, if a name is none of theirs.
ShapeList resolved_shapes(const ShapeList& given, const std::vector<Port>& inputs, std::string_view flag);

}  // namespace kiln::cli::trtexec
