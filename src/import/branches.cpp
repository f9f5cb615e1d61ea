// Builds If nodes.
#include <array>

#include "import/draft.h"

namespace kiln {
namespace {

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

}  // namespace kiln
