// A model's inputs, as the user's options shape them. The same for every format.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "import/import.h"

namespace kiln {

struct DeclaredAxis {
  int64_t size = -1;  ///< Negative if it is open.
  std::string name;   ///< Of an open size; may be empty.
};

struct DeclaredInput {
  std::string name;
  DType dtype = DType::f32;
  std::optional<std::vector<DeclaredAxis>> axes;  ///< Absent if not even their number is known.
};

/// An Input or a Constant for each of `declared`. Fails if an option names something that the model lacks.
std::vector<Value> add_inputs(Graph& graph, std::vector<DeclaredInput> declared, const ImportOptions& options);

/// `"a", "b" and "c"`, cut short if they are many.
std::string list_names(const std::vector<std::string>& names);

}  // namespace kiln
