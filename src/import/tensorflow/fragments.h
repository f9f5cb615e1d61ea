// TensorFlow's graphs as their provider gets them.
#pragma once

#include <memory>
#include <set>

#include "import/fallback/fallback.h"
#include "import/tensorflow/proto.h"

namespace kiln::tensorflow {

/// What it writes has the model's version, and the functions that it calls. It keeps the model's bytes alive.
std::unique_ptr<Dialect> dialect_for(const Model& model);

/// With the outputs in `ports`. Its operands are to be the node's inputs, and then any tensors that it must follow.
Fragment fragment_of(const NodeDef& node, const std::set<int>& ports);
/// A resource that holds the value, and the step that fills it.
Fragment variable_fragment(Value value);

}  // namespace kiln::tensorflow
