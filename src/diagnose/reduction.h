#pragma once

#include <optional>
#include <string>

#include "diagnose/diff.h"

namespace kiln::diagnose {

struct Reduced {
  std::string model;
  Tensors inputs;  ///< In the model's order of axes.
  size_t nodes = 0;
};

/// A part of an ONNX model that shows the same cause at the same node, and no longer does if any one node is taken out.
/// A large part is not shrunk that far. Nothing if no part shows it.
std::optional<Reduced> reduce_model(const ModelSource& source, const DiffRequest& request, const Suspicion& fault,
                                    const Log& log);

}  // namespace kiln::diagnose
