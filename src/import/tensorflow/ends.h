// Where a graph begins and ends. A GraphDef does not say, and may hold all that trained it too.
#pragma once

#include <string>
#include <vector>

#include "import/tensorflow/proto.h"

namespace kiln::tensorflow {

/// A tensor that the caller may give.
struct Inlet {
  std::string name;
  Edge edge;
  int64_t type = 0;
  StoredShape shape;
  bool has_default = false;

  /// Whether it looks like `keep_prob` or `is_training`, rather than like data.
  bool is_setting() const;
};

/// Any tensor as an inlet, with as much of its type and shape as its node declares.
Inlet inlet_at(const Model& model, Edge edge);
/// The placeholders, and what iterators give.
std::vector<Inlet> inlets_of(const Model& model);

struct LikelyOutputs {
  std::vector<NamedEdge> tensors;
  bool certain = true;
  bool set_training_aside = false;
};

/// What the network computes, apart from savers, losses, measures of accuracy and optimisers.
LikelyOutputs likely_outputs(const Model& model);

}  // namespace kiln::tensorflow
