#pragma once

#include <vector>

#include "import/import.h"
#include "import/remark.h"

namespace kiln {

/// Imports a model for its remarks alone, and carries on past the nodes that fail.
std::vector<Remark> survey_model(const ModelSource& source, const ImportOptions& options, const Log& log);

}  // namespace kiln
