// The operators of transformers.
#include <array>
#include <cmath>

#include "import/broadcast.h"
#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

/// [batch, length, heads * size] becomes [batch, heads, length, size].
Value with_heads(Call& c, Value x, std::string_view attribute) {
  expect_rank(x, 3, 4, "an input");
  c.ignore({attribute});
  if (x.rank() == 4) return x;
  const int64_t heads = c.positive(attribute);
  const Dim size = divide_evenly(c.graph(), x.dim(2), heads, "the last axis must fill whole heads");
  return swap_axes(split_axis(x, 2, {heads, size}), 1, 2);
}

Value without_heads(Value y, Value like) { return like.rank() == 4 ? y : merge_axes(swap_axes(y, 1, 2), 2, 4); }

Value repeat_heads(Value x, const Dim& heads) {
  const Dim repeats = divide_evenly(x.graph(), heads, x.dim(1), "each key head must serve equally many query heads");
  if (repeats == 1) return x;
  return merge_axes(broadcast_to(insert_axes(x, {2}), {x.dim(0), x.dim(1), repeats, x.dim(2), x.dim(3)}), 1, 3);
}

/// What is added to the scores: the mask, and -infinity for each key that a query must not see. Null if nothing is.
Value attention_bias(Call& c, Value q, const Dim& keys, const Dim& past) {
  Value bias;
  const auto allow = [&](Value visible) { bias = where(visible, bias ? bias : scalar(q, 0), -INFINITY); };
  if (c.has(3)) {
    Value mask = with_rank(c[3], 4);
    mask = stretched_to(mask, sizes_between(q, 0, 3) + Shape{mask.dim(3)});
    const bool boolean = mask.dtype() == DType::boolean;
    const Dim missing = keys - mask.dim(3);
    c.graph().require(Check::Relation::at_most, 0, missing, "the mask cannot be longer than the keys");
    bias = boolean ? where(mask, scalar(q, 0), -INFINITY) : cast(mask, q.dtype());
    bias = pad(bias, 3, 0, missing, Border::constant, scalar(q, -INFINITY));
  }
  const Value key = positions(c.graph(), keys, 3, 4);
  Value query = positions(c.graph(), q.dim(2), 2, 4) + size_scalar(key, past);
  if (c.has(6)) {
    const Value lengths = along_axis(c[6], 0, 4);
    query = query + lengths - size_scalar(key, q.dim(2));
    allow(key < lengths);
  }
  if (c.flag("is_causal")) allow(key <= query);
  if (const int64_t left = c.integer("left_window_size", -1); left >= 0) allow(query - key <= size_scalar(key, left));
  if (const int64_t right = c.integer("right_window_size", -1); right >= 0)
    allow(key - query <= size_scalar(key, right));
  return bias;
}

double usual_scale(Call& c, Value q) {
  return 1 / std::sqrt(static_cast<double>(c.fixed_size(q.dim(3), "the size of a head")));
}

Values attention(Call& c) {
  c.ignore({"softmax_precision"});
  const Value q = with_heads(c, c[0], "q_num_heads");
  const auto cached = [&](size_t input, size_t past) {
    const Value fresh = with_heads(c, c[input], "kv_num_heads");
    return c.has(past) ? concat({c[past], fresh}, 2) : fresh;
  };
  Values results{{}, cached(1, 4), cached(2, 5), {}};
  const Value k = repeat_heads(results[1], q.dim(1));
  const Value v = cast(repeat_heads(results[2], q.dim(1)), q.dtype());
  const double scale = c.has("scale") ? c.real("scale") : usual_scale(c, q);
  const double cap = c.real("softcap", 0);
  int64_t stage = c.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) fail("the attribute \"qk_matmul_output_mode\" must be 0 to 3, not {}", stage);
  // ONNX swapped modes 1 and 2 without a new opset. With no cap, 1 now only repeats 0, so it has its first meaning.
  if (stage == 1 && cap <= 0 && c.opset() < 25 && c.wants(3) && (c.has(3) || c.has(6) || c.flag("is_causal"))) {
    stage = 2;
    c.warn(
        "\"qk_matmul_output_mode\" 1 is read as onnx 1.21 defines it, with the mask added; set it to 2 for that, or to "
        "0 for the bare scores");
  }

  // A query that sees no key gives zeros, where the formula gives NaN.
  const Value bias = attention_bias(c, q, k.dim(2), c.has(4) ? c[4].dim(2) : 0);
  const Value blind = bias ? equal(reduce(Reduce::Kind::max, bias, {3}), scalar(bias, -INFINITY)) : Value();
  const auto unless_blind = [&](Value x) { return bias ? where(blind, scalar(x, 0), x) : x; };

  Value y;
  if (cap <= 0 && !c.wants(3)) {
    y = c.graph().add(Attention{scale}, bias ? Values{q, k, v, unless_blind(bias)} : Values{q, k, v});
  } else {
    const Value scores = matmul(q * scale, swap_axes(k, 2, 3));
    const Value capped = cap > 0 ? apply(Fn::tanh, {scores / cap}) * cap : scores;
    const Value biased = bias ? capped + fitted_to(bias, capped) : capped;
    const Value weights = unless_blind(c.graph().add(Softmax{3}, {biased}));
    results[3] = std::array{scores, capped, biased, weights}.at(stage);
    y = matmul(weights, v);
  }
  results[0] = without_heads(unless_blind(y), c[0]);
  return results;
}

Value rotary_embedding(Call& c) {
  const Value x = with_heads(c, c[0], "num_heads");
  const int64_t given = c.integer("rotary_embedding_dim", 0);
  const Dim rotated = given == 0 ? x.dim(3) : given;
  c.graph().require(Check::Relation::at_most, rotated, x.dim(3), "the rotated part must fit in a head");
  const Dim pairs = divide_evenly(c.graph(), rotated, 2, "the rotated part must have an even size");
  const auto table = [&](size_t input) {
    const Value rows = c.has(3) ? gather(c[input], c[3], 0) : c[input];
    expect_rank(rows, 3, 3, "the cosines and sines of the tokens");
    return insert_axes(rows, {1});
  };
  const bool interleaved = c.flag("interleaved");
  const Value real = slice(x, 3, 0, pairs, interleaved ? 2 : 1);
  const Value imaginary = slice(x, 3, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1);
  const Value cos = fitted_to(table(1), real);
  const Value sin = fitted_to(table(2), real);
  Values parts{cos * real - sin * imaginary, sin * real + cos * imaginary};
  if (interleaved) parts = {merge_axes(concat({insert_axes(parts[0], {4}), insert_axes(parts[1], {4})}, 4), 3, 5)};
  if (rotated != x.dim(3)) parts.push_back(slice(x, 3, rotated, x.dim(3) - rotated));
  return without_heads(concat(parts, 3), c[0]);
}

/// Writes into a cache of keys or values: each place takes the update that lands on it, if there is one.
Value tensor_scatter(Call& c) {
  const Value cache = c[0];
  const Value update = c[1];
  expect_rank(update, cache.rank(), cache.rank(), "the update");
  const int64_t axis = c.axis(cache.rank(), -2);
  if (axis == 0) fail("the axis cannot be the batch's");
  Values indices;
  for (int at = 0; at <= axis; ++at)
    indices.push_back(positions(c.graph(), cache.dim(at), at, static_cast<int>(axis) + 1));
  Value& source = indices.back();
  if (c.has(2)) source = source - along_axis(c[2], 0, source.rank());
  if (c.choice("mode", {"linear", "circular"}) == "circular")
    source = apply(Fn::mod, {source, size_scalar(source, cache.dim(axis))});
  const Value written = (source > -1) & (source < size_scalar(source, update.dim(axis)));
  return where(insert_axes(written, axes_between(axis + 1, cache.rank())), gather_at(update, indices), cache);
}

constexpr auto attention_table = std::to_array<Operator>({
    {"Attention", attention},
    {"RotaryEmbedding", rotary_embedding},
    {"TensorScatter", tensor_scatter},
});

}  // namespace

Family attention_operators() { return attention_table; }

}  // namespace kiln::onnx
