// Reductions, and the normalisations that are built on them.
#include <array>
#include <cmath>

#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

using Reducer = Value (*)(Value, const Ints&);

/// `moved` is the opset in which the axes became an input.
Value reduction(Call& c, Reducer reducer, int64_t moved = 18) {
  const Value x = c[0];
  Ints axes = resolve_axes(c.fixed_list("axes", moved, 1).value_or(Ints{}), x.rank());
  if (!c.flag("noop_with_empty_axes") && axes.empty()) axes = axes_between(0, x.rank());
  const Value result = cast(reducer(x, axes), x.dtype());
  return c.flag("keepdims", true) ? result : remove_axes(result, axes);
}

template <Reduce::Kind kind>
Value plain(Value x, const Ints& axes) {
  return axes.empty() ? x : reduce(kind, x, axes);
}

/// In a type that has roots and logarithms, and room for squares.
Value real(Value x) { return is_floating(x.dtype()) ? widened(x) : cast(x, DType::f64); }

Value l1(Value x, const Ints& axes) { return plain<Reduce::Kind::sum>(abs(x), axes); }
Value sum_of_squares(Value x, const Ints& axes) { return plain<Reduce::Kind::sum>(widened(x) * widened(x), axes); }
Value l2(Value x, const Ints& axes) { return sqrt(sum_of_squares(real(x), axes)); }
Value log_sum(Value x, const Ints& axes) { return log(plain<Reduce::Kind::sum>(real(x), axes)); }

Value log_sum_exp(Value x, const Ints& axes) {
  x = real(x);
  const Value greatest = plain<Reduce::Kind::max>(x, axes);
  const Value shift = where(abs(greatest) < INFINITY, greatest, 0);
  return log_sum(exp(x - shift), axes) + shift;
}

template <Reduce::Kind kind>
Value position_of(Call& c) {
  const Value x = c[0];
  const int64_t axis = c.axis(x.rank(), 0);
  const bool last = c.flag("select_last_index");
  Value position = reduce(kind, last ? reverse(x, axis) : x, {axis});
  if (last) position = size_scalar(position, x.dim(axis) - 1) - position;
  return c.flag("keepdims", true) ? position : remove_axes(position, {axis});
}

/// Before opset 13, Softmax and its relatives ran over all the axes from `axis` on.
Value along_softmax_axis(Call& c, Value (*formula)(Value, int64_t)) {
  const Value x = c[0];
  if (c.opset() >= 13) return formula(x, c.axis(x.rank(), -1));
  const int64_t axis = c.axis(x.rank(), 1);
  return reshape(formula(merge_axes(x, axis, x.rank()), axis), x.shape());
}

Value softmax(Value x, int64_t axis) { return x.graph().add(Softmax{axis}, {x}); }
Value log_softmax(Value x, int64_t axis) { return x.graph().add(Softmax{axis, true}, {x}); }

Value hardmax(Value x, int64_t axis) {
  return cast(equal(reduce(Reduce::Kind::arg_max, x, {axis}), positions(x.graph(), x.dim(axis), axis, x.rank())),
              x.dtype());
}

double epsilon_of(Call& c) { return c.real("epsilon", 1e-5F); }

Value normalized(Value x, int64_t first_axis, double epsilon, bool centred = true) {
  return x.graph().add(Norm{axes_between(first_axis, x.rank()), epsilon, centred}, {x});
}

Values batch_norm(Call& c) {
  c.ignore({"is_test"});
  const Value x = c[0].rank() == 1 ? insert_axes(c[0], {1}) : c[0];
  expect_rank(x, 2, most_axes, "the input");
  const DType wide = computed_as(x.dtype());
  const bool spatial = c.flag("spatial", true);
  const auto operand = [&](size_t input) {
    return cast(spatial ? along_channels(c[input], x) : fitted_to(c[input], x), wide);
  };
  Value centre = operand(3);
  Value spread = operand(4);
  Values results(1);
  const double momentum = c.real("momentum", 0.9F);
  // Before opset 14, it was the further outputs that meant training.
  if (c.opset() < 14 ? c.output_count() > 1 : c.flag("training_mode")) {
    c.warn(
        "it is in training mode, so each sample's result depends on the rest of its batch; call model.eval() before "
        "exporting");
    Ints axes = axes_between(1, spatial ? x.rank() : 2);
    axes[0] = 0;
    const auto update = [&](Value& statistic, Value current, Value given) {
      results.push_back(cast(reshape(statistic * momentum + current * (1 - momentum), given.shape()), given.dtype()));
      statistic = current;
    };
    update(centre, mean(widened(x), axes), c[3]);
    update(spread, variance(widened(x), axes), c[4]);
    if (c.opset() < 14) {
      results.push_back(cast(reshape(centre, c[3].shape()), x.dtype()));
      results.push_back(cast(reshape(1 / sqrt(spread + epsilon_of(c)), c[4].shape()), x.dtype()));
    }
  }
  const Value scale = operand(1) / sqrt(spread + epsilon_of(c));
  const Value shift = operand(2) - centre * scale;
  results[0] = reshape(x * cast(scale, x.dtype()) + cast(shift, x.dtype()), c[0].shape());
  return results;
}

Values layer_norm(Call& c) {
  const Value x = c[0];
  const int64_t axis = c.axis(x.rank(), -1);
  const DType stash = c.dtype("stash_type", DType::f32);
  Value y = normalized(x, axis, epsilon_of(c)) * fitted_to(c[1], x);
  if (c.has(2)) y = y + fitted_to(c[2], x);
  if (!c.wants(1) && !c.wants(2)) return {y};
  const Ints axes = axes_between(axis, x.rank());
  return {y, cast(mean(widened(x), axes), stash), cast(1 / sqrt(variance(widened(x), axes) + epsilon_of(c)), stash)};
}

Value rms_norm(Call& c) {
  c.ignore({"stash_type"});
  const Value x = c[0];
  return cast(normalized(x, c.axis(x.rank(), -1), epsilon_of(c), false), c[1].dtype()) * fitted_to(c[1], x);
}

Value instance_norm(Call& c) {
  const Value x = c[0];
  expect_rank(x, 3, most_axes, "the input");
  return normalized(x, 2, epsilon_of(c)) * along_channels(c[1], x) + along_channels(c[2], x);
}

Value group_norm(Call& c) {
  c.ignore({"stash_type"});
  const Value x = c[0];
  expect_rank(x, 2, most_axes, "the input");
  const int64_t groups = c.positive("num_groups");
  const Dim members = divide_evenly(c.graph(), x.dim(1), groups, "the channels must fill whole groups");
  const Value y = normalized(split_axis(x, 1, {groups, members}), 2, epsilon_of(c));
  // Before opset 21, scale and bias had one value for each group.
  if (c.opset() < 21 && product(c[1].shape()) == groups) {
    return reshape(y * along_channels(c[1], y) + along_channels(c[2], y), x.shape());
  }
  return reshape(y, x.shape()) * along_channels(c[1], x) + along_channels(c[2], x);
}

Value mean_variance_norm(Call& c) {
  const Value x = widened(c[0]);
  Ints axes = resolve_axes(c.integers("axes", Ints{0, 2, 3}), x.rank());
  if (axes.empty()) axes = axes_between(0, x.rank());
  return cast((x - mean(x, axes)) / (sqrt(variance(x, axes)) + c.real("epsilon", 1e-9F)), c[0].dtype());
}

Value lp_norm(Call& c) {
  const Value x = widened(c[0]);
  const int64_t p = c.integer("p", 2);
  if (p != 1 && p != 2) fail("the attribute \"p\" must be 1 or 2, not {}", p);
  const Value length = (p == 1 ? l1 : l2)(x, {c.axis(x.rank(), -1)});
  return cast(where(equal(length, scalar(x, 0)), x, x / length), c[0].dtype());
}

Value local_response_norm(Call& c) {
  return local_response(c[0], c.positive("size"), c.real("alpha", 1e-4F), c.real("bias", 1), c.real("beta", 0.75F));
}

Ints spatial_axes(Value x) {
  expect_rank(x, 3, most_axes, "the input");
  return axes_between(2, x.rank());
}

Value global_lp_pool(Call& c) {
  const auto p = static_cast<double>(c.positive("p", 2));
  return cast(pow(sum(pow(abs(widened(c[0])), p), spatial_axes(c[0])), 1 / p), c[0].dtype());
}

Value negative_log_likelihood(Call& c, Value scores) {
  expect_rank(scores, 2, most_axes, "the input");
  expect_rank(c[1], scores.rank() - 1, scores.rank() - 1, "the labels");
  const Value labels = insert_axes(cast(c[1], DType::i64), {1});
  Value counted = equal(labels, labels);
  if (c.has("ignore_index")) counted = ~equal(labels, size_scalar(labels, c.integer("ignore_index")));
  const Value weights = where(counted, c.has(2) ? gather(c[2], labels, 0) : scalar(scores, 1), 0);
  const Value losses = remove_axes(where(counted, -gather_along(scores, labels, 1) * weights, 0), {1});
  const std::string_view reduction = c.choice("reduction", {"mean", "sum", "none"});
  const auto total = [](Value x) { return reshape(sum(widened(x), axes_between(0, x.rank())), {}); };
  if (reduction == "none") return losses;
  return cast(reduction == "sum" ? total(losses) : total(losses) / total(weights), scores.dtype());
}

Values cross_entropy(Call& c) {
  const Value scores = log_softmax(c[0], 1);
  return {negative_log_likelihood(c, scores), scores};
}

constexpr auto reductions_table = std::to_array<Operator>({
    {"ArgMax", position_of<Reduce::Kind::arg_max>},
    {"ArgMin", position_of<Reduce::Kind::arg_min>},
    {"BatchNormalization", batch_norm},
    {"GlobalAveragePool", [](Call& c) { return mean(c[0], spatial_axes(c[0])); }},
    {"GlobalLpPool", global_lp_pool},
    {"GlobalMaxPool", [](Call& c) { return reduce(Reduce::Kind::max, c[0], spatial_axes(c[0])); }},
    {"GroupNormalization", group_norm},
    {"Hardmax", [](Call& c) { return along_softmax_axis(c, hardmax); }},
    {"InstanceNormalization", instance_norm},
    {"LRN", local_response_norm},
    {"LayerNormalization", layer_norm},
    {"LogSoftmax", [](Call& c) { return along_softmax_axis(c, log_softmax); }},
    {"LpNormalization", lp_norm},
    {"MeanVarianceNormalization", mean_variance_norm},
    {"NegativeLogLikelihoodLoss", [](Call& c) { return negative_log_likelihood(c, c[0]); }},
    {"RMSNormalization", rms_norm},
    {"ReduceL1", [](Call& c) { return reduction(c, l1); }},
    {"ReduceL2", [](Call& c) { return reduction(c, l2); }},
    {"ReduceLogSum", [](Call& c) { return reduction(c, log_sum); }},
    {"ReduceLogSumExp", [](Call& c) { return reduction(c, log_sum_exp); }},
    {"ReduceMax", [](Call& c) { return reduction(c, plain<Reduce::Kind::max>); }},
    {"ReduceMean", [](Call& c) { return reduction(c, plain<Reduce::Kind::mean>); }},
    {"ReduceMin", [](Call& c) { return reduction(c, plain<Reduce::Kind::min>); }},
    {"ReduceProd", [](Call& c) { return reduction(c, plain<Reduce::Kind::product>); }},
    {"ReduceSum", [](Call& c) { return reduction(c, plain<Reduce::Kind::sum>, 13); }},
    {"ReduceSumSquare", [](Call& c) { return reduction(c, sum_of_squares); }},
    {"Softmax", [](Call& c) { return along_softmax_axis(c, softmax); }},
    {"SoftmaxCrossEntropyLoss", cross_entropy},
});

}  // namespace

Family reduction_operators() { return reductions_table; }

}  // namespace kiln::onnx
