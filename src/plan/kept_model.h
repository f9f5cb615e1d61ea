#pragma once

#include <string>

#include "import/import.h"

namespace kiln {

/// What a plan whose graph has a question needs in order to import the rest, once a run has given the answer.
struct KeptModel {
  ModelSource source;     ///< All its external data is in memory, and it has no folder.
  ImportOptions options;  ///< Without answers.
  /// Of the graph that the import gave. Another release may ask another question, which the plan's graph does not
  /// answer.
  std::string question_digest;
};

}  // namespace kiln
