// Attention of any type and strides. A warp makes 128 columns for `queries_per_warp` queries: its lanes take a key
// each for the scores, then a column each for the blend, rescaling as larger scores turn up.
#include "reduction.cuh"

DEVICE void compute(const Params& p) {
  constexpr int group = queries_per_warp;
  const int lane = threadIdx.x % 32;
  const Index warp = static_cast<Index>(blockIdx.x) * (threads / 32) + static_cast<Index>(threadIdx.x / 32);
  const Index across = ceil_div(value_size(p), 128);
  const Index down = ceil_div(queries(p), group);
  const Index first_column = warp % across * 128 + lane;
  const Index first_query = warp / across % down * group;
  const Index head = warp / across / down;
  await_inputs();
  if (head >= heads(p)) return;

  Index rows[group];
  Result peaks[group], totals[group] = {}, blends[group][4] = {};
  UNROLL for (int i = 0; i < group; ++i) {
    rows[i] = head * queries(p) + fn::min<Index>(first_query + i, queries(p) - 1);
    peaks[i] = -infinity();
  }
  for (Index first_key = 0; first_key < keys(p); first_key += 32) {
    const Index key = fn::min<Index>(first_key + lane, keys(p) - 1);
    Result scores[group] = {};
    for (Index d = 0; d < key_size(p); d += 4) {
      const auto k = load<Keys, 4>(p, head * keys(p) + key, d, key_size(p));
      UNROLL for (int i = 0; i < group; ++i) {
        const auto q = load<Queries, 4>(p, rows[i], d, key_size(p));
        UNROLL for (int j = 0; j < 4; ++j) scores[i] += d + j < key_size(p) ? q[j] * k[j] : 0;
      }
    }
    UNROLL for (int i = 0; i < group; ++i) {
      Result score = scores[i] * static_cast<Result>(scale());
      if (biased) score += load<Bias, 1>(p, rows[i], key, keys(p))[0];
      if (first_key + lane >= keys(p)) score = -infinity();
      const Result peak = fn::max(peaks[i], combine_team<maximum, 32>(score));
      const Result base = peak == -infinity() ? 0 : peak;
      const Result shrink = fn::exp(peaks[i] - base);
      scores[i] = fn::exp(score - base);
      peaks[i] = peak;
      totals[i] = totals[i] * shrink + scores[i];
      UNROLL for (Result& blend : blends[i]) blend *= shrink;
    }
#pragma unroll 4
    for (int from = 0; from < fn::min<Index>(32, keys(p) - first_key); ++from) {
      Result values[4] = {};
      UNROLL for (int j = 0; j < 4; ++j) {
        const Index column = first_column + 32 * j;
        if (column < value_size(p))
          values[j] = load<Values, 1>(p, head * keys(p) + first_key + from, column, column)[0];
      }
      UNROLL for (int i = 0; i < group; ++i) {
        const Result weight = __shfl_sync(~0U, scores[i], from);
        UNROLL for (int j = 0; j < 4 && 32 * j < value_size(p); ++j) blends[i][j] += weight * values[j];
      }
    }
  }
  UNROLL for (int i = 0; i < group; ++i) {
    const Result total = keys(p) == 0 ? 1 : combine_team<sum, 32>(totals[i]);
    UNROLL for (int j = 0; j < 4; ++j) {
      const Index column = first_column + 32 * j;
      if (first_query + i < queries(p) && column < value_size(p)) {
        finish<1>(p, rows[i], column, value_size(p), {blends[i][j] / total});
      }
    }
  }
}
