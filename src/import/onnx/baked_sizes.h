#pragma once

#include <string>

#include "graph/symbols.h"
#include "import/onnx/call.h"

namespace kiln::onnx {

/// Tells a Reshape that spells out a size which was meant to be open.
class BakedSizes {
 public:
  /// `graph` has the model's inputs.
  BakedSizes(const GraphProto& model, const Graph& graph);

  void examine(Call& reshape, Value result) const;

 private:
  /// Empty if there is nothing to say.
  std::string warning(Value x, Value y) const;

  Symbols open_;
  Shape batches_;         ///< The open first axes of the inputs.
  Dim fixed_batch_ = -1;  ///< That of the inputs, if an output is declared with an open one nonetheless.
};

}  // namespace kiln::onnx
