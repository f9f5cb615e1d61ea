// A scatter is turned into a gather: two phases note which updates reach each row, and in the last every thread makes
// `width` columns of a row. To replace, the last update is enough. To combine, all are sorted by their rows.
#include "epilogue.cuh"
#include "sorting.cuh"

enum Kind { replace, sum, product, maximum, minimum };

/// `rows(p)` for an update that is skipped.
DEVICE Index row_of(const Params& p, Index update) {
  const i64 row = indices(p)[index_offset(p, update)];
  return row >= 0 && row < rows(p) ? row : rows(p);
}

DEVICE Result combine(Result a, Result b) {
  if (kind == sum) return fn::add(a, b);
  if (kind == product) return fn::mul(a, b);
  return kind == maximum ? fn::max(a, b) : fn::min(a, b);
}

template <class X>
DEVICE void read(const Params& p, Index row, Index column, Result (&values)[width]) {
  const auto loaded = load<X, width>(p, row, column, columns(p));
  UNROLL for (int i = 0; i < width; ++i) values[i] = loaded[i];
}

DEVICE void make_columns(const Params& p) {
  const Index per_row = ceil_div(columns(p), width);
  if (thread_number() >= rows(p) * per_row) return;
  const Index row = thread_number() / per_row;
  const Index column = thread_number() % per_row * width;
  Result results[width];
  if (kind == replace) {
    const Index last = static_cast<const i64*>(p.area[0])[row];
    last < 0 ? read<Data>(p, row, column, results) : read<Updates>(p, last, column, results);
  } else {
    read<Data>(p, row, column, results);
    const Entry* entries = static_cast<const Entry*>(p.area[0]);
    const Index first = rank_among(entries, length(p), {static_cast<Key>(row), 0});
    const Index end = rank_among(entries, length(p), {static_cast<Key>(row + 1), 0});
#pragma unroll 4
    for (Index at = first; at < end; ++at) {
      Result update[width];
      read<Updates>(p, entries[at].position, column, update);
      UNROLL for (int i = 0; i < width; ++i) results[i] = combine(results[i], update[i]);
    }
  }
  finish<width>(p, row, column, columns(p), results);
}

DEVICE void compute(const Params& p) {
  await_inputs();
  if (p.phase == 2) {
    make_columns(p);
  } else if constexpr (kind == replace) {
    i64* last = static_cast<i64*>(p.area[0]);
    const Index id = thread_number();
    if (p.phase == 0 && id < rows(p)) last[id] = -1;
    if (p.phase == 1 && id < length(p) && row_of(p, id) < rows(p)) atomicMax(last + row_of(p, id), id);
  } else if (p.phase == 0) {
    sort_runs(p, [&](Index, Index update) { return static_cast<Key>(row_of(p, update)); });
  } else {
    merge_runs(p);
  }
}
