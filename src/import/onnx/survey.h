#pragma once

#include <vector>

#include "import/import.h"
#include "import/remark.h"

namespace kiln::onnx {

/// See `survey_model`.
std::vector<Remark> survey(const ModelSource& source, const ImportOptions& options, const Log& log);

}  // namespace kiln::onnx
