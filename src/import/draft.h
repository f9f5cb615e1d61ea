// What the builders of If and Loop nodes share.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "import/control.h"

namespace kiln {

/// A body in the making.
class Draft {
 public:
  explicit Draft(Foresight& outer);

  void add_outputs(const Values& values);
  /// Adds what the outputs need from outside.
  void list_captures(Values& captures) const;
  /// Its inputs are the `parameters`, then one for each of `captures`.
  Body finish(Values parameters, const Values& captures);

  Graph graph;
  Foresight foresight;

 private:
  int64_t inherited_checks_ = 0;
};

/// Empty if `work` succeeds; otherwise why it might go better with more known.
std::string obstacle_to(const std::function<void()>& work);

/// With no axes. `what` names it if it is more than one value.
Value as_number(Value x, DType dtype, std::string_view what);

/// Each open size of the outline is measured.
Value add_result(Foresight& outer, Value control, int64_t index, DType dtype, const Outline& outline,
                 const std::vector<Interval>& bounds);
/// A result that has one of two types. It keeps the sizes that they share and that `body` does not own.
Value add_either_result(Foresight& outer, Value control, int64_t index, const Type& a, const Type& b,
                        const Foresight& body);

/// Throws `Undecided` if there is none.
Form form_for_both(const Form& a, const Form& b, std::string_view what, size_t index);
Values flatten_all(Graph& graph, const Items& items, const std::vector<Form>& forms);
Items assemble_all(const std::vector<Form>& forms, std::span<const Value> tensors);

}  // namespace kiln
