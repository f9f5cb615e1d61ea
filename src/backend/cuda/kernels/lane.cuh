// A team of threads shares each row of the input, whose columns are the reduced axes. A short row is read once and
// kept in registers; a long one is read again for each pass.
#pragma once

#include "reduction.cuh"

using Value = Wide<In::T>;

class Lane {
 public:
  const Index row;

  DEVICE explicit Lane(const Params& p)
      : row(static_cast<Index>(p.hints.own_piece()) * (threads / team) + static_cast<Index>(threadIdx.x / team)),
        p_(p),
        end_(row < rows(p) ? columns(p) : 0) {
    UNROLL for (int i = 0; i < kept && writes_row; ++i) {
      if (column(i) < end_) by_column_[i].read(p, row, column(i), end_);
    }
    await_inputs();
    UNROLL for (int i = 0; i < kept; ++i) {
      if (column(i) < end_) kept_[i] = load<In, width>(p, row, column(i), end_);
    }
  }

  /// Folds `term(value, column)` over the row.
  template <int K, class Term>
  DEVICE auto fold(Term term) const {
    auto total = neutral<K, decltype(term(Value{}, Index{}))>();
    each([&](int, Index first, const PackOf<In, width>& values) {
      UNROLL for (int i = 0; i < width; ++i) total = combine<K>(total, term(values[i], first + i));
    });
    return combine_team<K, team>(total);
  }

  template <class Function>
  DEVICE void write(Function function) const {
    each([&](int slot, Index first, const PackOf<In, width>& values) {
      Result results[width];
      UNROLL for (int i = 0; i < width; ++i) results[i] = function(values[i]);
      ColumnExtras<width> by_column = by_column_[slot];
      CellExtras<width> by_cell;
      if (kept == 0) by_column.read(p_, row, first, end_);
      by_cell.read(p_, row, first, end_);
      finish<width>(p_, row, first, end_, results, by_column, by_cell);
    });
  }

 private:
  static DEVICE Index column(Index turn) { return (turn * team + static_cast<Index>(threadIdx.x % team)) * width; }

  template <class Visit>
  DEVICE void each(Visit visit) const {
    UNROLL for (int i = 0; i < kept; ++i) {
      if (column(i) < end_) visit(i, column(i), kept_[i]);
    }
#pragma unroll 2
    for (Index first = column(0); kept == 0 && first < end_; first += team * width) {
      visit(0, first, load<In, width>(p_, row, first, end_));
    }
  }

  const Params& p_;
  const Index end_;
  PackOf<In, width> kept_[greater(kept, 1)];
  ColumnExtras<width> by_column_[greater(kept, 1)];
};
