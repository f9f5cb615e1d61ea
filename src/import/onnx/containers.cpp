// Sequences and optionals.
#include <algorithm>
#include <array>
#include <utility>

#include "import/guards.h"
#include "import/onnx/operators.h"
#include "import/sequences.h"

namespace kiln::onnx {
namespace {

const Item& sequence_input(Call& c, size_t input) {
  const Item& item = c.item(input);
  if (!item.is_sequence()) fail("input {} must be a sequence, but is {}", input, Form::of(item).text());
  return item;
}

Items sequence_erase(Call& c) {
  const Value position = c.has(1) ? c[1] : sizes_tensor(c.graph(), {-1});
  return {with_erased(c.foresight(), sequence_input(c, 0), position)};
}

Items split_to_sequence(Call& c) {
  const Value x = c[0];
  const int64_t axis = c.axis(x.rank(), 0);
  const bool keep_axis = c.flag("keepdims", true);
  if (c.has(1)) expect_rank(c[1], 0, 1, "the lengths");
  if (c.has(1) && !is_integer(c[1].dtype()))
    fail("the lengths must be integers, not {}; add a Cast", name_of(c[1].dtype()));
  if (c.has(1) && c[1].rank() == 1) return {split_by_lengths(c.foresight(), x, axis, c[1])};
  const Dim length = c.has(1) ? c.size(c[1], "the length of a part", any_size) : 1;
  // The standard ignores "keepdims" beside a length, but PyTorch writes its unbind in this way.
  return {split_evenly(x, axis, length, keep_axis || length != 1)};
}

Items sequence_map(Call& c) {
  const GraphProto& body = c.body("body");
  const Dim length = sequence_length(sequence_input(c, 0));
  Items inputs;
  for (size_t i = 0; i < c.input_count(); ++i) {
    inputs.push_back(c.item(i));
    if (!inputs[i].is_sequence()) continue;
    c.graph().require(Check::Relation::equal, sequence_length(inputs[i]), length, "the sequences must have one length");
  }
  LoopRecipe recipe{.limit = sizes_tensor(c.graph(), {length}), .stacks = false, .unroll_up_to = most_listed_parts};
  // Each result takes its type from its first element.
  recipe.carried.assign(body.outputs.size(), Item::list_of(inputs[0].dtype, {}));
  recipe.body = [&](Foresight& inside, Value iteration, const Items& so_far) {
    Items arguments;
    for (const Item& input : inputs) {
      const Item captured = input.captured_by(inside);
      arguments.push_back(input.is_sequence() ? element_at(inside, captured, iteration) : captured);
    }
    LoopStep step{.carried = c.run(body, inside, arguments)};
    for (size_t i = 0; i < so_far.size(); ++i) {
      const Value element = step.carried[i].tensor("an output of the body");
      step.carried[i] = so_far[i].parts.empty() ? Item::list_of(element.dtype(), {element})
                                                : with_inserted(inside, so_far[i], element, {});
    }
    return step;
  };
  return build_loop(c.foresight(), recipe);
}

Items optional_of(Call& c) {
  c.ignore({"type"});
  Item item = c.has(0) ? c.item(0) : Item();
  item.present = truth(c.graph(), c.has(0));
  return {item};
}

Value optional_has_element(Call& c) {
  return c.has(0) && c.item(0).present ? c.item(0).present : truth(c.graph(), c.has(0));
}

Items optional_element(Call& c) {
  Item item = c.item(0);
  const Value present = std::exchange(item.present, {});
  if (!item) fail("the optional is empty");
  if (!present) return {item};
  for (Value& part : item.parts) part = provided_that(c.foresight(), present, "the optional must not be empty", part);
  return {item};
}

constexpr auto containers_table = std::to_array<Operator>({
    {"ConcatFromSequence",
     [](Call& c) {
       return joined_elements(c.foresight(), sequence_input(c, 0), c.integer("axis"), c.flag("new_axis"));
     }},
    {"Identity", [](Call& c) { return Items{c.item(0)}; }},
    {"Optional", optional_of},
    {"OptionalGetElement", optional_element},
    {"OptionalHasElement", optional_has_element},
    {"SequenceAt", [](Call& c) { return element_at(c.foresight(), sequence_input(c, 0), c[1]); }},
    {"SequenceConstruct", [](Call& c) { return Items{Item::list_of(c[0].dtype(), c.inputs())}; }},
    {"SequenceEmpty", [](Call& c) { return Items{Item::list_of(c.dtype("dtype", DType::f32), {})}; }},
    {"SequenceErase", sequence_erase},
    {"SequenceInsert",
     [](Call& c) {
       return Items{with_inserted(c.foresight(), sequence_input(c, 0), c[1], c.has(2) ? c[2] : Value())};
     }},
    {"SequenceLength",
     [](Call& c) { return reshape(sizes_tensor(c.graph(), {sequence_length(sequence_input(c, 0))}), {}); }},
    {"SequenceMap", sequence_map},
    {"SplitToSequence", split_to_sequence},
});

}  // namespace

Family container_operators() { return containers_table; }

}  // namespace kiln::onnx
