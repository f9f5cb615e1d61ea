// What would stop or spoil a build, found before any.
#pragma once

#include <vector>

#include "import/import.h"
#include "import/remark.h"

namespace kiln {

/// Every node that Kiln cannot run, then every warning. Fails only if the model cannot be
/// read at all, or the options do not fit it.
std::vector<Remark> check_model(const ModelSource& source, const ImportOptions& options, const Log& log);

}  // namespace kiln
