// If, Loop and Scan.
#include <algorithm>
#include <array>

#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

const GraphProto& body_with_outputs(Call& c, std::string_view name, int64_t least) {
  const GraphProto& body = c.body(name);
  if (std::ssize(body.outputs) < least) {
    refuse(strf("\"{}\" has {} outputs, but needs {}; export the model again", name, body.outputs.size(), least));
  }
  return body;
}

Items if_node(Call& c) {
  const GraphProto& then = body_with_outputs(c, "then_branch", c.output_count());
  const GraphProto& otherwise = body_with_outputs(c, "else_branch", c.output_count());
  std::vector<bool> wanted(std::max(then.outputs.size(), otherwise.outputs.size()));
  for (size_t i = 0; i < wanted.size(); ++i) wanted[i] = c.wants(i);
  return choose(c.foresight(), c[0], [&](Foresight& inside, bool holds) {
    Items results = c.run(holds ? then : otherwise, inside, {}, wanted);
    results.resize(c.output_count());
    return results;
  });
}

Items loop_node(Call& c) {
  LoopRecipe recipe{.limit = c.has(0) ? c[0] : Value(), .condition = c.has(1) ? c[1] : Value()};
  for (size_t input = 2; input < c.input_count(); ++input) recipe.carried.push_back(c.item(input));
  const size_t carried = recipe.carried.size();
  const GraphProto& body = body_with_outputs(c, "body", 1 + std::max(c.output_count(), std::ssize(recipe.carried)));
  std::vector<bool> wanted(body.outputs.size(), true);
  std::vector<size_t> stacked;
  for (size_t output = carried; output + 1 < wanted.size(); ++output) {
    wanted[output + 1] = c.wants(output);
    if (c.wants(output)) stacked.push_back(output);
  }
  recipe.stacks = !stacked.empty();
  recipe.body = [&](Foresight& inside, Value iteration, const Items& state) {
    // The body runs only while the condition holds.
    Items arguments{iteration, truth(inside.graph(), true)};
    arguments.insert(arguments.end(), state.begin(), state.end());
    const Items results = c.run(body, inside, arguments, wanted);
    LoopStep step{
        results[0].tensor("the body's condition"), {results.begin() + 1, results.begin() + 1 + std::ssize(state)}, {}};
    for (const size_t output : stacked) step.stacked.push_back(results[output + 1].tensor("a stacked output"));
    return step;
  };
  Items results = build_loop(c.foresight(), recipe);
  Items outputs(results.begin(), results.begin() + std::ssize(recipe.carried));
  outputs.resize(wanted.size() - 1);
  for (size_t i = 0; i < stacked.size(); ++i) outputs[stacked[i]] = results[carried + i];
  return outputs;
}

/// A Scan's inputs: its states, then those that it scans.
struct ScanInputs {
  Values states, scanned;

  ScanInputs(Call& c, size_t first) {
    const int64_t count = c.positive("num_scan_inputs");
    for (size_t input = first; input < c.input_count(); ++input) states.push_back(c[input]);
    if (count > std::ssize(states)) fail("it has {} inputs, so it cannot scan {}", states.size(), count);
    scanned.assign(states.end() - count, states.end());
    states.resize(states.size() - count);
  }
};

Ints one_for_each(Call& c, std::string_view name, size_t count) {
  Ints values = c.integers(name, Ints(count, 0));
  if (values.size() != count) fail("\"{}\" must have {} entries, not {}", name, count, values.size());
  return values;
}

Values run_on_tensors(Call& c, const GraphProto& body, const Iteration& iteration, const Values& arguments) {
  Values results;
  for (const Item& item : c.run(body, iteration.foresight, {arguments.begin(), arguments.end()})) {
    results.push_back(item.tensor("an output of the body"));
  }
  return results;
}

Dim common_size(const Values& tensors, int64_t axis, std::string_view need) {
  for (const Value x : tensors) {
    expect_rank(x, static_cast<int>(axis) + 1, most_axes, "an input");
    x.graph().require(Check::Relation::equal, x.dim(axis), tensors[0].dim(axis), need);
  }
  return tensors[0].dim(axis);
}

/// Opset 8 scans each row of a batch for a length of its own, and fills the rest of the outputs with zeros.
Values scan_batches(Call& c) {
  const ScanInputs inputs(c, 1);
  const GraphProto& body = body_with_outputs(c, "body", std::max(c.output_count(), std::ssize(inputs.states)));
  const Ints backwards = one_for_each(c, "directions", inputs.scanned.size());
  const Dim longest = common_size(inputs.scanned, 1, "the scanned inputs must have one length");
  Values all = inputs.states;
  all.insert(all.end(), inputs.scanned.begin(), inputs.scanned.end());
  const Dim batch = common_size(all, 0, "the inputs must have one batch size");
  const Value lengths = c.has(0) ? cast(reshape(c[0], {batch}), DType::i64) : Value();

  return repeat(c.foresight(), batch, {}, [&](const Iteration& row) {
    Values states;
    Values scanned;
    for (const Value x : inputs.states) states.push_back(row.row(x));
    for (const Value x : inputs.scanned) scanned.push_back(row.row(x));
    const Value length = lengths ? row.row(lengths) : size_scalar(row.number, longest);
    return repeat(row.foresight, longest, states, [&](const Iteration& step) {
      const Value end = step.outer(length);
      Values arguments = step.carried;
      for (size_t i = 0; i < scanned.size(); ++i) {
        arguments.push_back(gather(step.outer(scanned[i]), backwards[i] != 0 ? end - 1 - step.number : step.number, 0));
      }
      Values results = run_on_tensors(c, body, step, arguments);
      for (size_t i = 0; lengths && i < results.size(); ++i) {
        results[i] = where(step.number < end, results[i], i < states.size() ? step.carried[i] : scalar(results[i], 0));
      }
      return results;
    });
  });
}

Values scan_node(Call& c) {
  if (c.opset() < 9) return scan_batches(c);
  ScanInputs inputs(c, 0);
  const size_t states = inputs.states.size();
  const GraphProto& body = body_with_outputs(c, "body", std::max(c.output_count(), std::ssize(inputs.states)));
  const Ints input_axes = one_for_each(c, "scan_input_axes", inputs.scanned.size());
  const Ints input_backwards = one_for_each(c, "scan_input_directions", inputs.scanned.size());
  const Ints output_axes = one_for_each(c, "scan_output_axes", body.outputs.size() - states);
  const Ints output_backwards = one_for_each(c, "scan_output_directions", body.outputs.size() - states);
  for (size_t i = 0; i < inputs.scanned.size(); ++i) {
    Value& x = inputs.scanned[i];
    x = move_axis(x, resolve_axis(input_axes[i], x.rank()), 0);
    if (input_backwards[i] != 0) x = reverse(x, 0);
  }
  const Dim length = common_size(inputs.scanned, 0, "the scanned inputs must have one length");
  Values results = repeat(c.foresight(), length, inputs.states, [&](const Iteration& step) {
    Values arguments = step.carried;
    for (const Value x : inputs.scanned) arguments.push_back(step.row(x));
    return run_on_tensors(c, body, step, arguments);
  });
  for (size_t i = 0; i < output_axes.size(); ++i) {
    Value& y = results[states + i];
    y = move_axis(output_backwards[i] != 0 ? reverse(y, 0) : y, 0, resolve_axis(output_axes[i], y.rank()));
  }
  return results;
}

constexpr auto control_flow_table =
    std::to_array<Operator>({{"If", if_node}, {"Loop", loop_node}, {"Scan", scan_node}});

}  // namespace

Family control_operators() { return control_flow_table; }

}  // namespace kiln::onnx
