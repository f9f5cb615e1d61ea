// Applies the generated `epilogue` and stores the result. Its extras come in two sets: ColumnExtras are constants
// that are the same in every row, such as a bias, and CellExtras are the rest.
#pragma once

#include "matrix.cuh"

/// The epilogue of the kernel's own output, in the form that the generator gives those of a chain's earlier links.
struct Own {
  using Out = kernel::Out;
  using Result = kernel::Result;
  template <int V>
  using ColumnExtras = kernel::ColumnExtras<V>;
  template <int V>
  using CellExtras = kernel::CellExtras<V>;

  template <int V>
  static DEVICE auto epilogue(Result result, const ColumnExtras<V>& by_column, const CellExtras<V>& by_cell, int i) {
    return kernel::epilogue<V>(result, by_column, by_cell, i);
  }
};

template <int V, class F = Own>
DEVICE auto finished(const typename F::Result (&results)[V], const typename F::template ColumnExtras<V>& by_column,
                     const typename F::template CellExtras<V>& by_cell) {
  decltype(storable<typename F::Out::T>(F::template epilogue<V>(results[0], by_column, by_cell, 0))) values[V];
  UNROLL for (int i = 0; i < V; ++i) values[i] = F::template epilogue<V>(results[i], by_column, by_cell, i);
  return PackOf<typename F::Out, V>::of(values);
}

template <int V>
DEVICE void finish(const Params& p, Index row, Index column, Index end, const Result (&results)[V],
                   const ColumnExtras<V>& by_column, const CellExtras<V>& by_cell) {
  store<Out, V>(p, row, column, end, finished<V>(results, by_column, by_cell));
}

template <int V>
DEVICE void finish(const Params& p, Index row, Index column, Index end, const Result (&results)[V]) {
  ColumnExtras<V> by_column;
  CellExtras<V> by_cell;
  by_column.read(p, row, column, end);
  by_cell.read(p, row, column, end);
  finish<V>(p, row, column, end, results, by_column, by_cell);
}

struct EveryChunk {
  DEVICE bool operator()(int) const { return true; }
};

struct Ignored {
  template <class T>
  DEVICE void operator()(int, int, T&) const {}
};

/// Writes a warp's tensor-core accumulators straight from registers. The four lanes of a quad share `Rows` rows, and
/// in each of `Groups` groups of 4 V columns a lane holds V adjacent ones. Tensor cores give a lane only two, so for
/// V > 2 the kernel feeds them the columns in the order of `column_fed_at`. A lane's V columns of one row are a chunk.
/// The extras of `Ahead` chunks are in flight at a time, the first of them during the main loop.
template <int Rows, int Groups, int V, int Ahead, class F = Own, bool Stores = true>
class TileWriter {
  using Out = typename F::Out;
  using Result = typename F::Result;
  using ByColumn = typename F::template ColumnExtras<V>;
  using ByCell = typename F::template CellExtras<V>;

 public:
  static constexpr int chunks = Rows * Groups;
  Index rows[Rows];  ///< Negative past the end.

  /// Reads only constants. Each lane takes other columns, to be handed round later.
  DEVICE TileWriter(const Params& p, Index first_column, Index end_column) : first_(first_column), end_(end_column) {
    UNROLL for (int i = 0; i < ceil_div(Groups, 8); ++i) {
      const int place = 32 * i + threadIdx.x % 32;
      by_column_[i].read_uniform(p);
      if (place < 4 * Groups && first_ + place * V < end_) by_column_[i].read(p, 0, first_ + place * V, end_);
    }
  }

  /// `mine(chunk)` must be the same for the whole warp.
  template <class Mine = EveryChunk>
  DEVICE void prefetch(const Params& p, Mine mine = {}) {
    UNROLL for (int chunk = 0; chunk < ahead; ++chunk) fetch(p, chunk, mine);
  }

  /// `results(row, group, values)` fills in a chunk, and `supply(row, group, by_cell)` what it has of its extras.
  /// `keep(row, group, pack)` sees the outcome, which is anything for a chunk that does not exist.
  template <class Results, class Mine = EveryChunk, class Supply = Ignored, class Keep = Ignored>
  DEVICE void write(const Params& p, Results results, Mine mine = {}, Supply supply = {}, Keep keep = {}) {
    UNROLL for (int group = 0; group < Groups; ++group) {
      if (group > 0 && first_ + 4 * V * group >= end_) break;
      ByColumn by_column = by_column_[group / 8];
      by_column.each([&](auto& pack) {
        UNROLL for (u32& word : pack.words) word = __shfl_sync(~0U, word, group % 8 * 4 + threadIdx.x % 4);
      });
      UNROLL for (int row = 0; row < Rows; ++row) {
        const int chunk = group * Rows + row;
        ByCell by_cell = by_cell_[chunk % ahead];
        if (chunk + ahead < chunks) fetch(p, chunk + ahead, mine);
        if (!mine(chunk)) continue;
        Result values[V];
        results(row, group, values);
        supply(row, group, by_cell);
        PackOf<Out, V> pack = finished<V, F>(values, by_column, by_cell);
        // Computed outside the test, chunks need no branches and so overlap.
        UNROLL for (u32& word : pack.words) asm volatile("" : "+r"(word));
        keep(row, group, pack);
        if constexpr (Stores && stores_by_rows) {
          store_by_rows(p, rows[row], first_ + 32 * group, pack);
        } else if (Stores && exists(chunk)) {
          store<Out, V>(p, rows[row], column(chunk), end_, pack);
        }
      }
    }
  }

  /// For accumulators as `mma` leaves them: [block of 16 rows][block of 8 columns][4].
  template <class Supply = Ignored>
  DEVICE void write_fragments(const Params& p, const Result (&sums)[Rows / 2][Groups * V / 2][4], Supply supply = {}) {
    const auto results = [&](int row, int group, Result(&values)[V]) {
      UNROLL for (int i = 0; i < V; ++i) values[i] = sums[row / 2][(group * V + i) / 2][row % 2 * 2 + i % 2];
    };
    write(p, results, EveryChunk{}, supply);
  }

 private:
  static constexpr int ahead = lesser(Ahead, chunks);
  static constexpr bool stores_by_rows = V == 8 && Out::run == 1 && Out::adjacent && sizeof(typename Out::T) == 2;

  /// Rows of an odd length allow no wide stores, and narrow ones from each lane's own chunk would be strewn over eight
  /// rows. So the lanes trade values, and each store covers 32 adjacent columns of one row.
  DEVICE void store_by_rows(const Params& p, Index own_row, Index first_column, const PackOf<Out, V>& pack) const {
    const int lane = threadIdx.x % 32;
    const Index own_offset = own_row < 0 ? lowest<Index>() : Out::row(p, own_row);
    u16* const start = reinterpret_cast<u16*>(Out::data(p)) + Out::column(p, first_column + lane);
#pragma unroll 2
    for (int quad = 0; quad < 8; ++quad) {
      u32 word = 0;
      UNROLL for (int i = 0; i < 4; ++i) {
        const u32 offered = __shfl_sync(~0U, pack.words[i], 4 * quad + lane / 8);
        if (lane % 8 / 2 == i) word = offered;
      }
      const Index offset = __shfl_sync(~0U, own_offset, 4 * quad);
      if (offset != lowest<Index>() && first_column + lane < end_) start[offset] = word >> (lane % 2 * 16);
    }
  }

  DEVICE Index column(int chunk) const { return first_ + (chunk / Rows * 4 + static_cast<int>(threadIdx.x % 4)) * V; }
  DEVICE bool exists(int chunk) const { return rows[chunk % Rows] >= 0 && column(chunk) < end_; }

  template <class Mine>
  DEVICE void fetch(const Params& p, int chunk, Mine mine) {
    if (mine(chunk) && exists(chunk)) by_cell_[chunk % ahead].read(p, rows[chunk % Rows], column(chunk), end_);
  }

  Index first_, end_;
  ByColumn by_column_[ceil_div(Groups, 8)];
  ByCell by_cell_[ahead];
};

/// The column to give the tensor cores at `place`, so that each lane ends up with 8 adjacent ones.
constexpr int column_fed_at(int place) { return place / 32 * 32 + place % 8 / 2 * 8 + place % 32 / 8 * 2 + place % 2; }
