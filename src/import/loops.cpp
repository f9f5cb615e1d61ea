// Builds Loop nodes, or unrolls them.
#include <algorithm>

#include "import/appends.h"
#include "import/draft.h"
#include "import/formulas.h"
#include "import/proofs.h"

namespace kiln {
namespace {

Value whole_number(Graph& graph, int64_t value) {
  return constant(graph, Tensor::of_integers(DType::i64, {}, {value}));
}

bool always(Foresight& foresight, Value condition, bool outcome) {
  const std::optional<Tensor> value = foresight.constant(condition);
  return value && (value->integer_at(0) != 0) == outcome;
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
    std::vector<Form> forms;
    for (const Item& item : recipe_.carried) forms.push_back(Form::of(item));
    std::string obstacle = obstacle_to([&] { results = rolled(forms); });
    if (!obstacle.empty() && fill_empty_forms(forms)) obstacle = obstacle_to([&] { results = rolled(forms); });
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
  Items rolled(std::vector<Form> forms) {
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
      std::vector<Form> wider = widened_forms(forms, next, draft.foresight);
      if (wider == forms) return add_loop(draft, parameters, forms, next);
      forms = std::move(wider);
      remember(forms);
    }
  }

  /// Writes the body on the initial values, for its types alone.
  LoopStep trial_step(Draft& draft, Value iteration) const {
    Items carried;
    for (const Item& item : recipe_.carried) carried.push_back(item.captured_by(draft.foresight));
    return step(draft.foresight, iteration, carried);
  }

  /// A body cannot read a sequence or an optional that starts empty until the first iteration has shown what it holds.
  bool fill_empty_forms(std::vector<Form>& forms) {
    if (std::ranges::none_of(forms, [](const Form& form) { return form.outlines.empty(); })) return false;
    const auto fill = [&] {
      Draft draft(outer_);
      forms = widened_forms(forms, trial_step(draft, whole_number(draft.graph, 0)), draft.foresight);
    };
    return obstacle_to(fill).empty();
  }

  static std::vector<Form> widened_forms(std::vector<Form> forms, const LoopStep& next, const Foresight& body) {
    for (size_t i = 0; i < forms.size(); ++i) {
      forms[i] = form_for_both(forms[i], Form::of(next.carried[i]), "carried value", i).leaving(body);
    }
    return forms;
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
    const Values entering(parameters.begin() + 1, parameters.end());
    const Values leaving = flatten_all(draft.graph, next.carried, forms);
    const Values initial = flatten_all(graph_, recipe_.carried, forms);
    Values others = next.stacked;
    others.push_back(next.go_on);
    const Values parts = appended_parts(draft.foresight, entering, leaving, others);

    Values kept{parameters[0]};
    Values inputs{limit_, condition_};
    Values stacked = next.stacked;
    draft.add_outputs({next.go_on});
    for (size_t i = 0; i < parts.size(); ++i) {
      if (parts[i]) {
        stacked.push_back(parts[i]);
        continue;
      }
      kept.push_back(entering[i]);
      inputs.push_back(initial[i]);
      draft.add_outputs({leaving[i]});
    }
    draft.add_outputs(stacked);
    Values captures;
    draft.list_captures(captures);
    inputs.insert(inputs.end(), captures.begin(), captures.end());
    const std::optional<Dim> count = known_count(draft, next.go_on);
    const Value control = graph_.add(Loop{draft.finish(kept, captures), std::ssize(kept) - 1}, inputs);

    const Values stacks = add_stacks(control, draft.foresight, stacked, count);
    Values tensors;
    auto stack = stacks.begin() + std::ssize(next.stacked);
    int64_t index = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
      const Type& type = entering[i].type();
      tensors.push_back(parts[i] ? with_parts(initial[i], *stack++, leaving[i].as<Concat>()->axis)
                                 : add_either_result(outer_, control, index++, type, type, draft.foresight));
    }
    Items results = assemble_all(forms, tensors);
    results.insert(results.end(), stacks.begin(), stacks.begin() + std::ssize(next.stacked));
    return results;
  }

  Values add_stacks(Value control, const Foresight& body, const Values& stacked, std::optional<Dim> count) {
    Values stacks;
    for (const Value value : stacked) {
      Outline outline = Form::of(value).leaving(body).outlines[0];
      outline.insert(outline.begin(), count);
      const int64_t index = control.as<Loop>()->carried + std::ssize(stacks);
      stacks.push_back(
          add_result(outer_, control, index, value.dtype(), outline, std::vector(outline.size(), any_count)));
      count = stacks.back().dim(0);
    }
    return stacks;
  }

  static Value with_parts(Value start, Value stack, int64_t axis) {
    const Value parts = merge_axes(move_axis(stack, 0, axis), axis, axis + 2);
    return start.dim(axis) == 0 ? parts : concat({start, parts}, axis);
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
    Values stacked;
    const std::string obstacle = obstacle_to(
        [&] { stacked = trial_step(draft, draft.graph.add(Input{"iteration", {DType::i64, {}}})).stacked; });
    if (!obstacle.empty()) {
      // With its iteration known, and free to ask, it may yet be written. What it checks does not count.
      const size_t checks = graph_.checks.size();
      stacked = step(outer_, whole_number(graph_, 0), recipe_.carried).stacked;
      graph_.checks.resize(checks);
    }
    for (const Value value : stacked) {
      Shape shape{0};
      for (const Dim& size : value.shape()) shape.push_back(draft.foresight.owns(size) ? 0 : size);
      results.emplace_back(zeros(graph_, value.dtype(), shape));
    }
  }

  Foresight& outer_;
  Graph& graph_;
  const LoopRecipe& recipe_;
  Value limit_, condition_;
};

}  // namespace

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
