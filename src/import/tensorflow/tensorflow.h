// TensorFlow's graphs: frozen or with a checkpoint, binary or text, alone or in a .meta file or a SavedModel.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "import/format.h"

namespace kiln::tensorflow {

extern const Format format;

/// The file with the graph, if the path is a SavedModel's folder or leads to a checkpoint; otherwise the path itself.
/// Fails for a checkpoint that has no graph beside it.
std::string graph_file(const std::string& path);

/// A likely input or output, as far as the file describes it.
struct End {
  std::string name, op;
  std::string type;           ///< Empty if the node does not say.
  std::optional<Ints> shape;  ///< -1 for an open size.
};

struct Ends {
  std::vector<End> inputs, outputs;
};

/// What a build would start from without options, even where it could not finish. None for any other format.
std::optional<Ends> likely_ends(const ModelSource& source);

}  // namespace kiln::tensorflow
