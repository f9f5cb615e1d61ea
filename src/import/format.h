// What import.cpp knows of a source format.
#pragma once

#include <string_view>
#include <vector>

#include "import/import.h"
#include "import/remark.h"

namespace kiln {

/// The caller names the model in every failure.
struct Format {
  std::string_view name;
  /// By content, and quickly. A damaged file of this format should count, so that `translate` can say what is wrong.
  bool (*recognises)(const ModelSource& source) = nullptr;
  /// Fills an empty graph, and returns warnings. Nodes that no output needs are dropped afterwards.
  std::vector<Remark> (*translate)(const ModelSource& source, const ImportOptions& options, const Log& log,
                                   Graph& graph) = nullptr;
  /// See `survey_model`.
  std::vector<Remark> (*survey)(const ModelSource& source, const ImportOptions& options, const Log& log) = nullptr;
  /// See `model_metadata`. May be null.
  Metadata (*metadata)(const ModelSource& source, const ImportOptions& options) = nullptr;
  /// Whether it follows these options, which are refused otherwise.
  bool takes_weights = false;
  bool selects_boxes = false;
};

}  // namespace kiln
