// RNN, GRU and LSTM: one product for the inputs of all steps, then a loop over the steps.
#include <algorithm>
#include <array>
#include <functional>
#include <string>

#include "core/words.h"
#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

/// A fixed number of steps up to this is unrolled.
constexpr int64_t most_unrolled_steps = 16;

/// With the defaults of the operator of that name.
struct GateFunction {
  std::string_view name;
  Value (*formula)(Value x, double alpha, double beta) = nullptr;
  int parameters = 0;
  double alpha = 0, beta = 0;
};

constexpr auto gate_functions = std::to_array<GateFunction>({
    {"relu", [](Value x, double, double) { return max(x, scalar(x, 0)); }},
    {"tanh", [](Value x, double, double) { return apply(Fn::tanh, {x}); }},
    {"sigmoid", [](Value x, double, double) { return apply(Fn::sigmoid, {x}); }},
    {"softsign", [](Value x, double, double) { return x / (abs(x) + 1); }},
    {"softplus", [](Value x, double, double) { return apply(Fn::softplus, {x}); }},
    {"leakyrelu", [](Value x, double a, double) { return leaky(x, scalar(x, a)); }, 1, 0.01},
    {"thresholdedrelu", [](Value x, double a, double) { return where(x > a, x, 0); }, 1, 1},
    {"elu", [](Value x, double a, double) { return elu(x, a); }, 1, 1},
    {"affine", [](Value x, double a, double b) { return x * a + b; }, 2, 1, 0},
    {"scaledtanh", [](Value x, double a, double b) { return apply(Fn::tanh, {x * b}) * a; }, 2, 1, 1},
    {"hardsigmoid", [](Value x, double a, double b) { return clamp(x * a + b, 0, 1); }, 2, 0.2, 0.5},
});

/// Those of all directions. Each takes as many of the alphas and betas as it needs.
std::vector<GateFunction> gate_functions_of(Call& c, const Names& defaults, int64_t directions) {
  Names names;
  for (int64_t i = 0; i < directions; ++i) names.insert(names.end(), defaults.begin(), defaults.end());
  const size_t needed = names.size();
  if (c.has("activations")) names = c.texts("activations");
  if (names.size() < needed) fail("it needs {} activations, not {}", needed, names.size());
  const auto listed = [&](std::string_view name) { return c.has(name) ? c.reals(name) : std::vector<double>{}; };
  const std::vector<double> alphas = listed("activation_alpha");
  const std::vector<double> betas = listed("activation_beta");
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<GateFunction> functions;
  for (const std::string_view name : names) {
    const std::string lower = lower_case(name);
    const auto* found = std::ranges::find(gate_functions, std::string_view(lower), &GateFunction::name);
    if (found == gate_functions.end()) {
      refuse(strf("the activation \"{}\" is unknown; use one of {}", name,
                  join(gate_functions, ", ", [](const GateFunction& each) { return std::string(each.name); })));
    }
    GateFunction& function = functions.emplace_back(*found);
    if (function.parameters >= 1 && alpha != alphas.end()) function.alpha = *alpha++;
    if (function.parameters >= 2 && beta != betas.end()) function.beta = *beta++;
  }
  return functions;
}

/// What one direction's cell works with, at one step.
struct CellStep {
  const Iteration& step;
  Dim hidden;
  const GateFunction* functions = nullptr;
  std::optional<double> clip;
  Value input;       ///< x Wᵀ and the biases, [batch, gates * hidden].
  Value recurrence;  ///< Rᵀ, outside the loop.
  int64_t direction = 0;

  Value gate(Value all, int64_t first, int64_t count = 1) const {
    return slice(all, all.rank() - 1, hidden * first, hidden * count);
  }
  Value recurred(Value state, int64_t first, int64_t count) const {
    return matmul(state, step.outer(gate(recurrence, first, count)));
  }
  Value own(Value per_direction) const { return step.outer(slice(per_direction, 0, direction, 1)); }
  Value unclipped(int function, Value x) const {
    return functions[function].formula(x, functions[function].alpha, functions[function].beta);
  }
  Value activated(int function, Value x) const { return unclipped(function, clip ? clamp(x, -*clip, *clip) : x); }
};

struct Cell {
  int64_t gates = 1;
  int64_t states = 1;
  Names functions;
  /// How many of the last gates add their recurrent bias themselves.
  int64_t late_biases = 0;
  std::function<Values(const CellStep&)> next_states;
};

/// For each step and row, the step that a backward pass reads. The same table puts its outputs in place.
Value backward_steps(Value lengths, const Dim& steps) {
  const Value step = positions(lengths.graph(), steps, 0, 2);
  return where(step < lengths, lengths - 1 - step, step);
}

Value in_reverse(Value x, Value lengths) {
  if (!lengths) return reverse(x, 0);
  return gather_at(x, {backward_steps(lengths, x.dim(0)), positions(x.graph(), x.dim(1))});
}

Value shaped_as(Value x, const Shape& shape, std::string_view what) {
  expect_rank(x, static_cast<int>(shape.size()), static_cast<int>(shape.size()), what);
  for (int axis = 0; axis < x.rank(); ++axis) {
    x.graph().require(Check::Relation::equal, x.dim(axis), shape[axis], strf("{} must be {}", what, describe(shape)));
  }
  return reshape(x, shape);
}

Values recur(Call& c, const Cell& cell) {
  c.ignore({"output_sequence"});
  const std::string_view direction = c.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const bool batch_first = c.flag("layout");
  const auto time_major = [&](Value x, std::string_view what) {
    expect_rank(x, 3, 3, what);
    return batch_first ? swap_axes(x, 0, 1) : x;
  };
  const Value x = time_major(c[0], "the input");
  const Dim& steps = x.dim(0);
  const Dim& batch = x.dim(1);
  expect_rank(c[1], 3, 3, "W");
  expect_rank(c[2], 3, 3, "R");
  const Dim hidden = c.has("hidden_size") ? c.positive("hidden_size") : c[2].dim(2);
  const Dim width = hidden * cell.gates;
  const Value weights = shaped_as(c[1], {directions, width, c[1].dim(2)}, "W");
  const Value recurrences = shaped_as(c[2], {directions, width, hidden}, "R");
  const Value biases = c.has(3) ? shaped_as(c[3], {directions, width * 2}, "B") : Value();
  const Value lengths = c.has(4) ? cast(shaped_as(c[4], {batch}, "the lengths"), DType::i64) : Value();
  const std::vector<GateFunction> functions = gate_functions_of(c, cell.functions, directions);
  const std::optional<double> clip = c.has("clip") ? std::optional(c.real("clip")) : std::nullopt;

  std::vector<Values> outputs(1 + cell.states);
  for (int64_t d = 0; d < directions; ++d) {
    const auto own = [&](Value all) { return remove_axes(slice(all, 0, d, 1), {0}); };
    const bool backwards = d == 1 || direction == "reverse";
    Value inputs = matmul(x, swap_axes(own(weights), 0, 1));
    if (biases) {
      const Dim late = hidden * cell.late_biases;
      const Value early = pad(slice(own(biases), 0, width, width - late), 0, 0, late, Border::constant, scalar(x, 0));
      inputs = inputs + (slice(own(biases), 0, 0, width) + early);
    }
    if (backwards) inputs = in_reverse(inputs, lengths);
    const Value recurrence = swap_axes(own(recurrences), 0, 1);
    Values states;
    for (int64_t i = 0; i < cell.states; ++i) {
      constexpr std::string_view what = "an initial state";
      states.push_back(c.has(5 + i) ? own(shaped_as(time_major(c[5 + i], what), {directions, batch, hidden}, what))
                                    : broadcast_to(scalar(x, 0), {batch, hidden}));
    }
    const auto body = [&](const Iteration& step) {
      Values next = cell.next_states(
          {step, hidden, &functions[d * cell.functions.size()], clip, step.row(inputs), recurrence, d});
      if (c.wants(0)) next.push_back(next[0]);
      for (int64_t i = 0; lengths && i < std::ssize(next); ++i) {
        const Value running = step.number < insert_axes(step.outer(lengths), {1});
        next[i] = where(running, next[i], i < cell.states ? step.carried[i] : scalar(next[i], 0));
      }
      return next;
    };
    const Values results = repeat(c.foresight(), steps, states, body, most_unrolled_steps);
    if (c.wants(0))
      outputs[0].push_back(insert_axes(backwards ? in_reverse(results.back(), lengths) : results.back(), {1}));
    for (int64_t i = 0; i < cell.states; ++i) {
      // A row of no steps has no last state.
      const Value last = lengths ? where(insert_axes(lengths, {1}) > 0, results[i], 0) : results[i];
      outputs[1 + i].push_back(insert_axes(last, {batch_first ? 1 : 0}));
    }
  }
  Values joined{c.wants(0) ? concat(outputs[0], 1) : Value()};
  if (batch_first && joined[0]) joined[0] = move_axis(joined[0], 2, 0);
  for (int64_t i = 0; i < cell.states; ++i) joined.push_back(concat(outputs[1 + i], batch_first ? 1 : 0));
  return joined;
}

Values plain_rnn(Call& c) {
  const auto next = [](const CellStep& s) {
    return Values{s.activated(0, s.input + s.recurred(s.step.carried[0], 0, 1))};
  };
  return recur(c, {.functions = {"Tanh"}, .next_states = next});
}

/// The gates are update, reset and hidden.
Values gru(Call& c) {
  const bool linear_first = c.flag("linear_before_reset");
  const auto next = [&](const CellStep& s) {
    const Value h = s.step.carried[0];
    const Value recurred = s.recurred(h, 0, linear_first ? 3 : 2);
    const Value update = s.activated(0, s.gate(s.input, 0) + s.gate(recurred, 0));
    const Value reset = s.activated(0, s.gate(s.input, 1) + s.gate(recurred, 1));
    Value memory = linear_first ? s.gate(recurred, 2) : s.recurred(reset * h, 2, 1);
    if (linear_first) memory = reset * (c.has(3) ? memory + s.gate(s.own(c[3]), 5) : memory);
    return Values{(1 - update) * s.activated(1, s.gate(s.input, 2) + memory) + update * h};
  };
  return recur(
      c, {.gates = 3, .functions = {"Sigmoid", "Tanh"}, .late_biases = linear_first ? 1 : 0, .next_states = next});
}

/// The gates are input, output, forget and cell.
Values lstm(Call& c) {
  const bool coupled = c.flag("input_forget");
  const bool peepholes = c.has(7);
  const auto next = [&](const CellStep& s) {
    const Value sums = s.input + s.recurred(s.step.carried[0], 0, 4);
    const auto gate = [&](int64_t number, Value cell) {
      if (!peepholes) return s.activated(0, s.gate(sums, number));
      const Shape shape{c[1].dim(0), s.hidden * 3};
      return s.activated(0, s.gate(sums, number) + s.gate(s.own(shaped_as(c[7], shape, "P")), number) * cell);
    };
    const Value before = s.step.carried[1];
    const Value admitted = gate(0, before);
    const Value cell = (coupled ? 1 - admitted : gate(2, before)) * before + admitted * s.activated(1, s.gate(sums, 3));
    return Values{gate(1, cell) * s.unclipped(2, cell), cell};
  };
  return recur(c, {.gates = 4, .states = 2, .functions = {"Sigmoid", "Tanh", "Tanh"}, .next_states = next});
}

constexpr auto recurrent_table = std::to_array<Operator>({{"GRU", gru}, {"LSTM", lstm}, {"RNN", plain_rnn}});

}  // namespace

Family recurrent_operators() { return recurrent_table; }

}  // namespace kiln::onnx
