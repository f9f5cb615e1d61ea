// Random operators. Each number is a hash of the run's seed, its node and its position, so kernels keep no state.
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <optional>

#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

Value word(Graph& graph, uint64_t bits) {
  return constant(graph, Tensor::of_integers(DType::u64, {}, {static_cast<int64_t>(bits)}));
}

/// Output number `counter` of SplitMix64 (Steele, Lea and Flood, 2014), started at `state`.
Value split_mix(Value state, Value counter) {
  Graph& graph = state.graph();
  const auto folded = [&](Value x, uint64_t by) {
    return apply(Fn::bit_xor, {x, apply(Fn::shift_right, {x, word(graph, by)})});
  };
  Value x = state + counter * word(graph, 0x9E3779B97F4A7C15);
  x = folded(x, 30) * word(graph, 0xBF58476D1CE4E5B9);
  x = folded(x, 27) * word(graph, 0x94D049BB133111EB);
  return folded(x, 31);
}

/// The greatest number of the type that is less than `limit` is once rounded to it.
double just_below(double limit, DType dtype) {
  const auto rounded = [&](double value) { return Tensor::of_reals(dtype, {}, {value}).real_at(0); };
  double step = 0x1p-1074;
  while (std::isfinite(step) && rounded(limit - step) >= rounded(limit)) step *= 2;
  return rounded(limit - step);
}

/// Independent numbers in [0, 1), in f32 or f64. `given` stands in for the attribute "seed" where that is no float.
Value uniform_noise(Call& c, const Shape& shape, DType dtype, std::optional<uint64_t> given = {}) {
  if (!given && c.has("seed")) given = std::bit_cast<uint64_t>(c.real("seed"));
  Graph& graph = c.graph();
  // The low half of a Seed is the same series in every context.
  const Value seed = graph.add(Seed{}) & word(graph, given ? UINT32_MAX : UINT64_MAX);
  // The count of nodes so far tells this draw from every other in the graph.
  const Value own = split_mix(split_mix(seed, word(graph, 1)), word(graph, graph.nodes().size()));
  const Value state = split_mix(own, word(graph, given.value_or(0)));
  const Value bits = split_mix(state, cast(reshape(positions(graph, product(shape)), shape), DType::u64));
  const Value unit = cast(apply(Fn::shift_right, {bits, word(graph, 11)}), dtype) * 0x1p-53;
  return min(unit, scalar(unit, just_below(1, dtype)));
}

void warn_of_chance(Call& c) {
  c.warn(
      "it gives other numbers on every run, and never those of another runtime; if that is not meant, export the "
      "model with the noise as an input");
}

Type drawn_type(Call& c, bool like_input) {
  const DType dtype = c.dtype("dtype", like_input ? c[0].dtype() : DType::f32);
  if (!is_floating(dtype)) fail("it can only make floats, not {}; set its attribute \"dtype\"", name_of(dtype));
  warn_of_chance(c);
  return {dtype, like_input ? c[0].shape() : to_shape(c.integers("shape"))};
}

template <bool like_input>
Value draw_uniform(Call& c) {
  const auto [dtype, shape] = drawn_type(c, like_input);
  const double low = c.real("low", 0);
  const double high = c.real("high", 1);
  const Value y = uniform_noise(c, shape, computed_as(dtype)) * (high - low) + low;
  return cast(low < high ? min(y, scalar(y, just_below(high, dtype))) : y, dtype);
}

/// Exponentially distributed, and neither 0 nor infinite.
Value exponential_noise(Call& c, const Shape& shape, DType dtype) {
  const Value unit = uniform_noise(c, shape, dtype);
  return -log(max(unit, scalar(unit, 0x1p-54)));
}

/// By the transform of Box and Muller.
template <bool like_input>
Value draw_normal(Call& c) {
  const auto [dtype, shape] = drawn_type(c, like_input);
  const Value radius = sqrt(abs(exponential_noise(c, shape, computed_as(dtype))) * 2);
  const Value turn = (uniform_noise(c, shape, computed_as(dtype)) - 0.5) * (2 * std::numbers::pi);
  return cast(radius * apply(Fn::cos, {turn}) * c.real("scale", 1) + c.real("mean", 0), dtype);
}

Value draw_bernoulli(Call& c) {
  const Value chance = widened(c[0]);
  warn_of_chance(c);
  return cast(uniform_noise(c, chance.shape(), chance.dtype()) < chance, c.dtype("dtype", c[0].dtype()));
}

/// The class whose score is greatest once Gumbel noise is added. In f64, since a tie would favour the first.
Value draw_multinomial(Call& c) {
  expect_rank(c[0], 2, 2, "the input");
  warn_of_chance(c);
  const Shape shape{c[0].dim(0), c.positive("sample_size", 1), c[0].dim(1)};
  const Value scores = insert_axes(cast(c[0], DType::f64), {1}) - log(exponential_noise(c, shape, DType::f64));
  return cast(remove_axes(reduce(Reduce::Kind::arg_max, scores, {2}), {2}), c.dtype("dtype", DType::i32));
}

Values dropout(Call& c) {
  c.ignore({"ratio", "seed", "is_test"});
  const Value x = c[0];
  const auto is_zero = [&](Value number) {
    const std::optional<Tensor> known = c.foresight().constant(number);
    return known && known->real_at(0) == 0;
  };
  const Value given = c.has(1) ? reshape(c[1], {}) : Value();
  const Value training = c.has(2) ? reshape(c[2], {}) : Value();
  if (!training || is_zero(training) || (given && is_zero(given))) {
    if (!c.wants(1)) return {x};
    const Tensor kept = Tensor::of_integers(c.opset() < 10 ? x.dtype() : DType::boolean, {}, {1});
    return {x, broadcast_to(constant(c.graph(), kept), x.shape())};
  }
  c.warn(c.foresight().constant(training)
             ? "it is in training mode, so it drops values at random; call model.eval() before exporting"
             : "an input decides whether it is in training mode and drops values at random; make that input false "
               "with --set, or call model.eval() before exporting");
  const Value wide = widened(x);
  const Value ratio = where(training, given ? cast(given, wide.dtype()) : scalar(wide, 0.5), 0);
  const Value kept = ratio <= (c.has("seed") ? uniform_noise(c, x.shape(), wide.dtype(), c.integer("seed"))
                                             : uniform_noise(c, x.shape(), wide.dtype()));
  return {cast(where(kept, wide / (1 - ratio), 0), x.dtype()), kept};
}

constexpr auto random_table = std::to_array<Operator>({
    {"Bernoulli", draw_bernoulli},
    {"Dropout", dropout},
    {"Multinomial", draw_multinomial},
    {"RandomNormal", draw_normal<false>},
    {"RandomNormalLike", draw_normal<true>},
    {"RandomUniform", draw_uniform<false>},
    {"RandomUniformLike", draw_uniform<true>},
});

}  // namespace

Family random_operators() { return random_table; }

}  // namespace kiln::onnx
