// One node, as its importer sees it.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "import/formulas.h"
#include "import/item.h"
#include "import/tensorflow/proto.h"

namespace kiln::tensorflow {

/// What a SpaceToBatchND was made from. TensorFlow wraps a convolution in it to dilate that.
struct SpaceInBatch {
  Value image;
  Ints block;
  Shape before, after;
};

/// What the importers of one model share.
struct Workspace {
  Blob model_bytes;
  std::unordered_map<const Node*, SpaceInBatch> spaces_in_batch;
  int64_t filled_bytes = 0;  ///< Of constants that list fewer elements than they have.
};

class Call {
 public:
  Call(const NodeDef& node, Values inputs, Foresight& foresight, Workspace& workspace)
      : node(node), inputs(std::move(inputs)), foresight(foresight), workspace(workspace) {}

  Graph& graph() const { return foresight.graph(); }
  Value operator[](size_t input) const;

  // Inputs that decide shapes. `what` names them in errors.
  /// Those that depend on data are measured, and must then lie within `bounds`.
  Shape sizes(size_t input, std::string_view what, Interval bounds = any_amount) const;
  Dim size(size_t input, std::string_view what, Interval bounds = any_amount) const;
  /// These must not depend on the model's inputs.
  Ints fixed_integers(size_t input, std::string_view what) const;
  int64_t fixed_axis(size_t input, int64_t rank) const;

  // Attributes. A SavedModel leaves out those that have their default. One without a default must be there.
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise ? 1 : 0) != 0; }
  double real(std::string_view name, float otherwise) const;
  std::string_view text(std::string_view name, std::optional<std::string_view> otherwise = {}) const;
  Ints integers(std::string_view name) const;
  DType dtype(std::string_view name, std::optional<DType> otherwise = {}) const;
  /// By "data_format".
  bool has_channels_first() const { return text("data_format", "NHWC").starts_with("NC"); }

  const NodeDef& node;
  const Values inputs;
  Foresight& foresight;
  Workspace& workspace;
  std::vector<std::string> warnings;
};

}  // namespace kiln::tensorflow
