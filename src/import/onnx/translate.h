#pragma once

#include <string>

#include "import/import.h"
#include "import/onnx/call.h"

namespace kiln::onnx {

/// Follows a translation node by node, and makes it carry on past those that fail or ask. A node in a body or a
/// function may be seen several times. `name` includes those of the nodes around it.
class Witness {
 public:
  virtual ~Witness() = default;
  /// The call and the results are valid only until this returns.
  virtual void imported(const NodeProto& node, const std::string& name, Call& call, const Items& results) = 0;
  virtual void refused(const NodeProto& node, const std::string& name, const Failure& failure) = 0;
  /// The import would stop here with a question.
  virtual void asked(const NodeProto& node, const std::string& name, const std::string& why) = 0;
  /// It needs a result of a node that was refused or asked.
  virtual void skipped(const NodeProto& node, const std::string& name) = 0;
  /// `role` is "Input" or "Output".
  virtual void refused_tensor(std::string_view role, std::string_view name, const Failure& failure) = 0;
};

/// Adds an ONNX model's inputs, its outputs and the nodes that they need to an empty graph; or as many as lead to its
/// next question. With a witness, it leaves out the outputs that it could not reach.
void translate(const ModelSource& source, const ImportOptions& options, const Log& log, Graph& graph,
               Witness* witness = nullptr);

}  // namespace kiln::onnx
