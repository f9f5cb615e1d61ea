// Counting runs of tokens.
#include <algorithm>
#include <array>

#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

/// How often each row of `grams` [G, n] comes in each row of `tokens`, with up to `skips` tokens left out between
/// one member and the next. Gives i64 [G, rows].
Value occurrences(Value tokens, Value grams, int64_t skips) {
  Graph& graph = tokens.graph();
  const int64_t members = grams.dim(1).value();
  const Dim& length = tokens.dim(1);
  const Value strides = insert_axes(graph.add(Iota{members == 1 ? 1 : min(Dim(skips) + 1, length), 1}), {1});
  const auto place_of = [&](int64_t member) {
    return positions(graph, length) + strides * size_scalar(strides, member);
  };
  Value found = place_of(members - 1) < size_scalar(strides, length);
  for (int64_t member = 0; member < members; ++member) {
    found = found & equal(gather(tokens, place_of(member), 1), along_axis(slice(grams, 1, member, 1), 0, 4));
  }
  return remove_axes(sum(cast(found, DType::i64), {2, 3}), {2, 3});
}

Value tf_idf(Call& c) {
  if (c.has("pool_strings")) fail("strings are not supported; turn the words into integers before the model");
  expect_rank(c[0], 0, 2, "the input");
  Graph& graph = c.graph();
  const Value tokens = with_rank(cast(c[0], DType::i64), 2);
  const Ints pool = c.integers("pool_int64s");
  const Ints columns = c.integers("ngram_indexes");
  Ints starts = c.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  const int64_t shortest = c.positive("min_gram_length");
  const int64_t longest = c.positive("max_gram_length");
  const int64_t skips = c.integer("max_skip_count");
  if (columns.empty() || std::ranges::min(columns) < 0 || starts[0] < 0 || !std::ranges::is_sorted(starts) ||
      skips < 0) {
    fail("its n-grams' counts, indexes or skips are out of range; export the model again");
  }

  const Dim width = Dim(std::ranges::max(columns)) + 1;
  const Value all_grams = constant(graph, Tensor::of_integers(DType::i64, {std::ssize(pool)}, pool));
  const Value all_columns = sizes_tensor(graph, to_shape(columns));
  const std::string_view mode = c.choice("mode", {"TF", "IDF", "TFIDF"});
  std::vector<double> weights = c.has("weights") ? c.reals("weights") : std::vector<double>();
  if (mode == "TF" || weights.empty()) weights.assign(columns.size(), 1);
  if (weights.size() != columns.size()) fail("each n-gram needs a weight; export the model again");
  const Value all_weights = constant(graph, Tensor::of_reals(DType::f32, {std::ssize(weights), 1}, weights));
  Value totals = broadcast_to(scalar(all_weights, 0), {width, tokens.dim(0)});
  int64_t passed = 0;
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    const int64_t count = (starts[n] - starts[n - 1]) / n;
    if (passed + count > std::ssize(columns)) fail("each n-gram needs an index; export the model again");
    if (count > 0 && n >= shortest && n <= longest) {
      const Value grams = reshape(slice(all_grams, 0, starts[n - 1], count * n), {count, n});
      const Value found = occurrences(tokens, grams, skips);
      const Value scores = cast(mode == "IDF" ? found > 0 : found, DType::f32) * slice(all_weights, 0, passed, count);
      totals = graph.add(Scatter{Scatter::Kind::add}, {totals, slice(all_columns, 0, passed, count), scores});
    }
    passed += count;
  }
  const Value y = swap_axes(totals, 0, 1);
  return c[0].rank() == 2 ? y : remove_axes(y, {0});
}

constexpr auto ngrams_table = std::to_array<Operator>({{"TfIdfVectorizer", tf_idf}});

}  // namespace

Family ngram_operators() { return ngrams_table; }

}  // namespace kiln::onnx
