#pragma once

#include "import/import.h"

namespace kiln {

/// The same model with no folder, and all its external data in `external_data`, also what no import has read yet.
ModelSource self_contained(const ModelSource& source);

}  // namespace kiln
