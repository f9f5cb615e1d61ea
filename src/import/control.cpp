#include "import/control.h"

#include <algorithm>
#include <array>

#include "import/formulas.h"
#include "import/prune.h"

namespace kiln {
namespace {

/// A body in the making.
class Draft {
 public:
  explicit Draft(Foresight& outer) : foresight(graph, outer), inherited_checks_(std::ssize(outer.graph().checks)) {
    graph.stamp = outer.graph().stamp;
    graph.checks = outer.graph().checks;  // They prove things here too.
  }

  void add_outputs(const Values& values) {
    for (const Value value : values) graph.outputs.push_back({strf("result {}", graph.outputs.size()), value});
  }

  /// Adds what the outputs need from outside.
  void list_captures(Values& captures) const {
    for (const Value input : inputs_in_use(graph)) {
      const Value outside = foresight.original(input);
      if (outside && std::ranges::find(captures, outside) == captures.end()) captures.push_back(outside);
    }
  }

  Body finish(Values parameters, const Values& captures) {
    for (const Value capture : captures) parameters.push_back(foresight.input_for(capture));
    graph.checks.erase(graph.checks.begin(), graph.checks.begin() + inherited_checks_);
    return {without_dead_nodes(graph, parameters)};
  }

  Graph graph;
  Foresight foresight;

 private:
  int64_t inherited_checks_;
};

/// Empty if `work` succeeds; otherwise why it might go better with more known.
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

Value whole_number(Graph& graph, int64_t value) {
  return constant(graph, Tensor::of_integers(DType::i64, {}, {value}));
}

bool always(Foresight& foresight, Value condition, bool outcome) {
  const std::optional<Tensor> value = foresight.constant(condition);
  return value && (value->integer_at(0) != 0) == outcome;
}

/// Each open size of the outline is measured.
Value add_result(Foresight& outer, Value control, int64_t index, DType dtype, const Outline& outline,
                 const std::vector<Interval>& bounds) {
  Result op{index, {dtype, {}}, {}};
  for (int64_t axis = 0; axis < std::ssize(outline); ++axis) {
    if (!outline[axis]) op.measured.push_back(axis);
    op.type.shape.push_back(outline[axis] ? *outline[axis] : outer.new_symbol(bounds.at(axis)));
  }
  return outer.graph().add(op, {control});
}

/// A result that is one of two tensors, as the last of a carried value is.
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

Items add_if(Foresight& outer, Value condition, std::array<Draft, 2>& drafts, const std::array<Items, 2>& results) {
  std::vector<Form> forms;
  for (size_t i = 0; i < results[0].size(); ++i) {
    forms.push_back(
        form_for_both(Form::of(results[0][i]), Form::of(results[1][i]), "output", i).leaving(drafts[0].foresight));
  }
  Values captures;
  for (size_t side = 0; side < 2; ++side) {
    drafts[side].add_outputs(flatten_all(drafts[side].graph, results[side], forms));
    drafts[side].list_captures(captures);
  }
  const If op{drafts[0].finish({}, captures), drafts[1].finish({}, captures)};
  captures.insert(captures.begin(), condition);
  const Value control = outer.graph().add(op, captures);
  Values tensors;
  for (int64_t i = 0; i < std::ssize(op.then.graph->outputs); ++i) {
    tensors.push_back(add_either_result(outer, control, i, op.then.graph->outputs[i].value.type(),
                                        op.otherwise.graph->outputs[i].value.type(), drafts[0].foresight));
  }
  return assemble_all(forms, tensors);
}

class LoopBuilder {
 public:
  LoopBuilder(Foresight& outer, const LoopRecipe& recipe)
      : outer_(outer),
        graph_(outer.graph()),
        recipe_(recipe),
        limit_(recipe.limit ? as_number(recipe.limit, DType::i64, "the trip count") : whole_number(graph_, INT64_MAX)),
        condition_(condition_in(graph_, recipe.condition)) {}

  Items build() {
    const std::optional<Tensor> limit = outer_.constant(limit_);
    const bool brief = limit && limit->integer_at(0) <= (always(outer_, condition_, true) ? recipe_.unroll_up_to : 0);
    if (brief || always(outer_, condition_, false)) return unrolled("it is short");
    Items results;
    const std::string obstacle = obstacle_to([&] { results = rolled(); });
    return obstacle.empty() ? results : unrolled(obstacle);
  }

 private:
  static Value condition_in(Graph& graph, Value given) {
    return given ? as_number(given, DType::boolean, "the condition") : truth(graph, true);
  }

  LoopStep step(Foresight& inside, Value iteration, const Items& carried) const {
    LoopStep next = recipe_.body(inside, iteration, carried);
    ensure(next.carried.size() == carried.size(), "a loop's body lost a carried value");
    next.go_on = condition_in(inside.graph(), next.go_on);
    return next;
  }

  /// Writes the body again until the carried values leave it in the forms in which they enter.
  Items rolled() {
    std::vector<Form> forms;
    for (const Item& item : recipe_.carried) forms.push_back(Form::of(item));
    recall(forms);
    while (true) {
      Draft draft(outer_);
      Values parameters{draft.graph.add(Input{"iteration", {DType::i64, {}}})};
      for (const Form& form : forms) {
        for (const Type& type : form.types([&] { return outer_.new_symbol(any_count); })) {
          parameters.push_back(draft.graph.add(Input{strf("carried {}", parameters.size() - 1), type}));
        }
      }
      const LoopStep next = step(draft.foresight, parameters[0], assemble_all(forms, std::span(parameters).subspan(1)));
      std::vector<Form> wider;
      for (size_t i = 0; i < forms.size(); ++i) {
        wider.push_back(
            form_for_both(forms[i], Form::of(next.carried[i]), "carried value", i).leaving(draft.foresight));
      }
      if (wider == forms) return add_loop(draft, parameters, forms, next);
      forms = std::move(wider);
      remember(forms);
    }
  }

  // A loop within a loop starts from what it found before, or each level would double the work.
  std::vector<Outline>& memory() { return outer_.memory_of_loop(describe(graph_.stamp)); }

  void remember(const std::vector<Form>& forms) {
    memory().clear();
    for (const Form& form : forms) memory().push_back(form.outlines.empty() ? Outline{} : form.outlines[0]);
  }

  void recall(std::vector<Form>& forms) {
    const std::vector<Outline>& before = memory();
    for (size_t i = 0; outer_.in_body() && before.size() == forms.size() && i < forms.size(); ++i) {
      if (forms[i].outlines.empty() || forms[i].outlines[0].size() != before[i].size()) continue;
      for (size_t axis = 0; axis < before[i].size(); ++axis) {
        if (!before[i][axis]) forms[i].outlines[0][axis].reset();
      }
    }
  }

  /// The number of iterations, if only a known limit ends them.
  std::optional<Dim> known_count(Draft& draft, Value go_on) {
    if (!always(outer_, condition_, true) || !always(draft.foresight, go_on, true)) return std::nullopt;
    const std::optional<Dim> limit = outer_.partly(limit_)[0];
    if (!limit || limit->bounds().least > INT32_MAX) return std::nullopt;
    return known_max(graph_, *limit, 0);
  }

  Items add_loop(Draft& draft, const Values& parameters, const std::vector<Form>& forms, const LoopStep& next) {
    draft.add_outputs({next.go_on});
    draft.add_outputs(flatten_all(draft.graph, next.carried, forms));
    draft.add_outputs(next.stacked);
    std::optional<Dim> count = known_count(draft, next.go_on);
    Values captures;
    draft.list_captures(captures);
    const Values initial = flatten_all(graph_, recipe_.carried, forms);
    Values inputs{limit_, condition_};
    inputs.insert(inputs.end(), initial.begin(), initial.end());
    inputs.insert(inputs.end(), captures.begin(), captures.end());
    const Value control = graph_.add(Loop{draft.finish(parameters, captures), std::ssize(initial)}, inputs);

    Values tensors;
    for (int64_t i = 0; i < std::ssize(initial); ++i) {
      const Type& type = parameters[i + 1].type();
      tensors.push_back(add_either_result(outer_, control, i, type, type, draft.foresight));
    }
    Items results = assemble_all(forms, tensors);
    int64_t index = std::ssize(initial);
    for (const Value value : next.stacked) {
      Outline outline = Form::of(value).leaving(draft.foresight).outlines[0];
      outline.insert(outline.begin(), count);
      const Value stack =
          add_result(outer_, control, index++, value.dtype(), outline, std::vector(outline.size(), any_count));
      count = stack.dim(0);
      results.emplace_back(stack);
    }
    return results;
  }

  Items unrolled(const std::string& obstacle) {
    const auto ask = [&](Value x, std::string_view what) {
      return outer_.ask(x, strf("{}, because {}", what, obstacle)).integer_at(0);
    };
    const int64_t limit = always(outer_, condition_, false) ? 0 : ask(limit_, "its trip count");
    LoopStep state{condition_, recipe_.carried, {}};
    std::vector<Values> stacks;
    int64_t done = 0;
    for (; done < limit && ask(state.go_on, "whether it goes on") != 0; ++done) {
      if (done == most_unrolled_iterations) {
        fail("it must be unrolled, but runs more than {} times; change the model so that this no longer holds: {}",
             done, obstacle);
      }
      state = step(outer_, whole_number(graph_, done), state.carried);
      stacks.resize(state.stacked.size());
      for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(insert_axes(state.stacked[i], {0}));
    }
    for (const Values& stack : stacks) state.carried.emplace_back(concat(stack, 0));
    if (done == 0 && recipe_.stacks) add_empty_stacks(state.carried);
    return state.carried;
  }

  /// Only the body can tell their types, so it is written once and thrown away.
  void add_empty_stacks(Items& results) {
    Draft draft(outer_);
    Items carried;
    for (const Item& item : recipe_.carried) carried.push_back(item.captured_by(draft.foresight));
    Values stacked;
    const std::string obstacle = obstacle_to([&] {
      stacked = step(draft.foresight, draft.graph.add(Input{"iteration", {DType::i64, {}}}), carried).stacked;
    });
    if (!obstacle.empty()) {
      // With its iteration known, and free to ask, it may yet be written. What it checks does not count.
      const size_t checks = graph_.checks.size();
      stacked = step(outer_, whole_number(graph_, 0), recipe_.carried).stacked;
      graph_.checks.resize(checks);
    }
    for (const Value value : stacked) {
      Shape shape{0};
      for (const Dim& size : value.shape()) shape.push_back(draft.foresight.owns(size) ? 0 : size);
      results.emplace_back(broadcast_to(constant(graph_, Tensor::of_integers(value.dtype(), {}, {0})), shape));
    }
  }

  Foresight& outer_;
  Graph& graph_;
  const LoopRecipe& recipe_;
  Value limit_, condition_;
};

}  // namespace

Items choose(Foresight& outer, Value condition, const std::function<Items(Foresight&, bool)>& branch) {
  condition = as_number(condition, DType::boolean, "the condition");
  if (const auto value = outer.constant(condition)) return branch(outer, value->integer_at(0) != 0);
  std::array<Draft, 2> drafts{Draft(outer), Draft(outer)};
  std::array<Items, 2> results;
  Items joined;
  const std::string obstacle = obstacle_to([&] {
    results = {branch(drafts[0].foresight, true), branch(drafts[1].foresight, false)};
    ensure(results[0].size() == results[1].size(), "branches with unequal numbers of results");
    joined = add_if(outer, condition, drafts, results);
  });
  if (obstacle.empty()) return joined;
  return branch(outer, outer.ask(condition, strf("its condition, because {}", obstacle)).integer_at(0) != 0);
}

Items build_loop(Foresight& outer, const LoopRecipe& recipe) { return LoopBuilder(outer, recipe).build(); }

Value Iteration::row(Value x) const {
  x = outer(x);
  const std::optional<Tensor> known = foresight.constant(number);
  const bool inside = known && provably_at_most(known->integer_at(0) + 1, x.dim(0));
  return inside ? remove_axes(slice(x, 0, known->integer_at(0), 1), {0}) : gather(x, number, 0);
}

Values repeat(Foresight& outer, const Dim& count, const Values& carried,
              const std::function<Values(const Iteration&)>& body, int64_t unroll_up_to) {
  const auto tensors_of = [](const Items& items) {
    Values tensors;
    for (const Item& item : items) tensors.push_back(item.parts.at(0));
    return tensors;
  };
  const auto step = [&](Foresight& inside, Value iteration, const Items& state) {
    const Values next = body({inside, iteration, tensors_of(state)});
    ensure(next.size() >= state.size(), "a loop's body lost a carried value");
    const auto middle = next.begin() + std::ssize(state);
    return LoopStep{{}, {next.begin(), middle}, {middle, next.end()}};
  };
  return tensors_of(build_loop(outer, {.limit = reshape(sizes_tensor(outer.graph(), {count}), {}),
                                       .carried = {carried.begin(), carried.end()},
                                       .body = step,
                                       .unroll_up_to = unroll_up_to}));
}

}  // namespace kiln
