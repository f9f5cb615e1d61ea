// From the shapes that a caller sets to the size of every symbol.
#pragma once

#include <optional>
#include <vector>

#include "runtime/engine_state.h"

namespace kiln::runtime {

class InputShapes {
 public:
  explicit InputShapes(const LoadedPlan& plan) : plan_(plan), given_(plan.schedule.inputs.size()) {}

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

  const LoadedPlan& plan_;
  std::vector<std::optional<Ints>> given_;
};

}  // namespace kiln::runtime
