// From the shapes that a caller sets to the size of every symbol.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace kiln::runtime {

class InputShapes {
 public:
  /// Refers to its arguments. Of the graph, only the checks are used.
  InputShapes(const std::vector<Port>& inputs, const std::map<std::string, DimRange>& dims, const Graph& graph)
      : inputs_(inputs), dims_(dims), graph_(graph), given_(inputs.size()) {}

  /// Checks what one input can show, and returns whether anything changed. Inputs may disagree until `solve`, since
  /// they are set one at a time.
  bool set(size_t input, const Ints& shape);
  /// As it was set, or as it follows from other inputs.
  Ints of_input(size_t input) const;
  /// Fails unless every symbol has one size and every check holds.
  Bindings solve() const;

 private:
  Bindings known() const;
  Ints shape_at(size_t input, const Bindings& sizes) const;

  const std::vector<Port>& inputs_;
  const std::map<std::string, DimRange>& dims_;
  const Graph& graph_;
  std::vector<std::optional<Ints>> given_;
};

}  // namespace kiln::runtime
