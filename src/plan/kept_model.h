#pragma once

#include "import/import.h"

namespace kiln {

/// What a plan whose graph has a question needs in order to import the rest, once a run has given the answer.
struct KeptModel {
  ModelSource source;     ///< All its external data is in memory, and it has no folder.
  ImportOptions options;  ///< Without answers.
  /// It was read from a file, so the plan's question may be that of another release's importer.
  bool stored = false;
};

}  // namespace kiln
