#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "core/words.h"
#include "import/import.h"
#include "import/tensorflow/checkpoint.h"

namespace kiln::tensorflow {

inline bool is_variable(const NodeDef& node) { return is_among(node.op, "Variable VariableV2 VarHandleOp"); }

/// Finds the model's checkpoint, and in it each variable's value. The graph's own saver says under which key that lies.
class Variables {
 public:
  Variables(const Model& model, const ModelSource& source, const ImportOptions& options);

  /// As a constant. A failure says what to give instead.
  Value value_of(const NodeDef& variable, Graph& graph);

 private:
  struct Saved {
    std::string key;
    std::string region;  ///< As in "10 4 0,5:-", for one part of a partitioned variable; else empty.
  };

  /// `arguments` are the variables that a function was called with, or null.
  void follow_restores(const NodeList& body, const std::vector<int>& nodes,
                       const std::vector<const NodeDef*>& arguments, int depth);
  Saved saved_as(const NodeDef& variable) const;

  const Model& model_;
  bool may_make_up_;
  std::optional<Checkpoint> checkpoint_;
  std::map<const NodeDef*, Saved> saved_;
  std::set<const Function*> followed_;
  std::map<std::string, Tensor> loaded_;
};

}  // namespace kiln::tensorflow
