#include "import/draft.h"

#include <algorithm>

#include "import/formulas.h"
#include "import/proofs.h"
#include "import/prune.h"

namespace kiln {

Draft::Draft(Foresight& outer) : foresight(graph, outer) {
  graph.stamp = outer.graph().stamp;
  const std::span<const Check> inherited = recent_checks(outer.graph());  // They prove things here too.
  graph.checks.assign(inherited.begin(), inherited.end());
  inherited_checks_ = std::ssize(inherited);
}

void Draft::add_outputs(const Values& values) {
  for (const Value value : values) graph.outputs.push_back({strf("result {}", graph.outputs.size()), value});
}

void Draft::list_captures(Values& captures) const {
  for (const Value input : inputs_in_use(graph)) {
    const Value outside = foresight.original(input);
    if (outside && std::ranges::find(captures, outside) == captures.end()) captures.push_back(outside);
  }
}

Body Draft::finish(Values parameters, const Values& captures) {
  for (const Value capture : captures) parameters.push_back(foresight.input_for(capture));
  graph.checks.erase(graph.checks.begin(), graph.checks.begin() + inherited_checks_);
  return {without_dead_nodes(graph, parameters)};
}

std::string obstacle_to(const std::function<void()>& work) {
  try {
    work();
    return "";
  } catch (const Undecided& undecided) {
    return undecided.why;
  } catch (const Refusal&) {
    throw;
  } catch (const Failure& failure) {
    if (failure.fault() != Fault::input) throw;
    return failure.what();
  }
}

Value as_number(Value x, DType dtype, std::string_view what) {
  if (is_floating(x.dtype())) fail("{} must be {}, not {}; add a Cast", what, name_of(dtype), name_of(x.dtype()));
  x.graph().require(Check::Relation::equal, product(x.shape()), 1, strf("{} must be one value", what));
  return cast(reshape(x, {}), dtype);
}

Value add_result(Foresight& outer, Value control, int64_t index, DType dtype, const Outline& outline,
                 const std::vector<Interval>& bounds) {
  Result op{index, {dtype, {}}, {}};
  for (int64_t axis = 0; axis < std::ssize(outline); ++axis) {
    if (!outline[axis]) op.measured.push_back(axis);
    op.type.shape.push_back(outline[axis] ? *outline[axis] : outer.new_symbol(bounds.at(axis)));
  }
  return outer.graph().add(op, {control});
}

Value add_either_result(Foresight& outer, Value control, int64_t index, const Type& a, const Type& b,
                        const Foresight& body) {
  Outline outline;
  std::vector<Interval> bounds;
  for (int axis = 0; axis < a.rank(); ++axis) {
    const Dim& size = a.shape[axis];
    const Interval first = size.bounds();
    const Interval second = b.shape[axis].bounds();
    outline.push_back(size == b.shape[axis] && !body.owns(size) ? std::optional(size) : std::nullopt);
    bounds.push_back({std::max<int64_t>(std::min(first.least, second.least), 0),
                      std::min<int64_t>(std::max(first.greatest, second.greatest), INT32_MAX)});
  }
  return add_result(outer, control, index, a.dtype, outline, bounds);
}

Items assemble_all(const std::vector<Form>& forms, std::span<const Value> tensors) {
  Items items;
  for (const Form& form : forms) items.push_back(assembled(form, tensors));
  return items;
}

Values flatten_all(Graph& graph, const Items& items, const std::vector<Form>& forms) {
  Values all;
  for (size_t i = 0; i < items.size(); ++i) {
    for (const Value tensor : flattened(graph, items[i], forms[i])) all.push_back(tensor);
  }
  return all;
}

Form form_for_both(const Form& a, const Form& b, std::string_view what, size_t index) {
  const std::optional<Form> form = common_form(a, b);
  if (!form) throw Undecided(strf("{} {} may be {} or {}", what, index, a.text(), b.text()));
  return *form;
}

}  // namespace kiln
