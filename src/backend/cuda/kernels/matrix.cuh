// Any view, seen as a matrix: some of its axes count rows and the others columns. The generator describes it with
//   T          the stored type
//   run        so many columns, from any multiple of it, are adjacent and aligned
//   adjacent   true if neighbouring columns are neighbours in memory, aligned or not
//   by_column  false if all columns are the same element
//   data(p), row(p, r), column(p, c)   the element is data[row + column]
#pragma once

#include "types.cuh"

template <class X, int V>
using PackOf = Pack<typename X::T, V>;

/// Columns [column, column + V) of a row, with zeros from `end` on. The first must exist, and be a multiple of V.
template <class X, int V>
DEVICE PackOf<X, V> load(const Params& p, Index row, Index column, Index end) {
  constexpr int run = X::by_column ? lesser(V, X::run) : 1;
  const auto* start = X::data(p) + X::row(p, row);
  PackOf<X, V> pack;
  UNROLL for (int i = 0; i < V; i += run) {
    if (i == 0 || !X::by_column || column + i < end) pack.template read<run>(i, start + X::column(p, column + i));
  }
  return pack;
}

template <class X, int V>
DEVICE void store(const Params& p, Index row, Index column, Index end, const PackOf<X, V>& pack) {
  constexpr int run = lesser(V, X::run);
  auto* start = X::data(p) + X::row(p, row);
  UNROLL for (int i = 0; i < V; i += run) {
    if (i == 0 || column + i < end) pack.template write<run>(i, start + X::column(p, column + i));
  }
}
