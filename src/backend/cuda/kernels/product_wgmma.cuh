// The implicit GEMM for Hopper. One thread feeds a ring of `stages` tiles, a team of `team_size` warpgroups multiplies
// them with wgmma, and blocks stay for tile after tile.
//   teams = 2      two teams take turns, so that one's epilogue runs beside the other's main loop
//   pair = 2       two blocks with the same columns each fetch half of the weights for both
//   split > 1      the blocks of a cluster share the depth of one tile, and add up their sums in a fixed order
//   strip > 1      the taps of a window's row share one fetch of pixels, and each starts a little further into it. Rows
//                  then count the padding of each line too, and those results are dropped
//   keeps_weights  a block has the same columns in every tile, and all their weights in shared memory
//   MAPPED         the left operand is a `Prologue` of what is fetched
//   FOLLOWED       a tile has all the columns, and after the epilogue `Main` it is the left operand of a second product
#include "product_feed.cuh"

#if MAPPED
/// Applies the prologue in place to the rows of one warpgroup. Its extras are read a step ahead.
class Mapper {
  static_assert(sizeof(Element) == 2);

 public:
  DEVICE explicit Mapper(int first_row) : row_(first_row + threadIdx.x % 128 / chunks) {}

  DEVICE void request(const Params& p, int step) {
    column_ = step * step_depth + threadIdx.x % chunks * 8;
    if (column_ >= First::channels) return;
    by_column_.read(p, 0, column_, First::channels);
    UNROLL for (int i = 0; i < turns; ++i) {
      by_cell_[i].read(p, lesser(row_ + i * 128 / chunks, rows(p) - 1), column_, First::channels);
    }
  }

  DEVICE void apply(u32 tile) const {
    const u32 plain = threadIdx.x % 128 * 16;
    auto* const own = static_cast<Element*>(__cvta_shared_to_generic(tile + (plain ^ plain / 128 % chunks * 16)));
    // Past the channels lie zeros, which must stay.
    UNROLL for (int i = 0; i < turns && column_ < First::channels; ++i) {
      uint4& place = *reinterpret_cast<uint4*>(own + i * 1024);
      const uint4 words = place;
      const Pack<Element, 8> given{{words.x, words.y, words.z, words.w}};
      float values[8];
      UNROLL for (int j = 0; j < 8; ++j) values[j] = Prologue::epilogue(given[j], by_column_, by_cell_[i], j);
      const auto made = Pack<Element, 8>::of(values);
      place = {made.words[0], made.words[1], made.words[2], made.words[3]};
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    asm volatile("bar.sync %0, 128;" ::"r"(1 + threadIdx.x / 128) : "memory");
  }

 private:
  static constexpr int chunks = row_bytes / 16;
  static constexpr int turns = 64 * row_blocks * chunks / 128;

  int row_, column_;
  Prologue::ColumnExtras<8> by_column_;
  Prologue::CellExtras<8> by_cell_[turns];
};
#else
struct Mapper {
  DEVICE explicit Mapper(int) {}
  DEVICE void request(const Params&, int) {}
  DEVICE void apply(u32) const {}
};
#endif

using Sum = Main::Result;
using Sums = Sum[row_blocks][tile_columns / 2];

DEVICE void release(Shared shared, int stage) {
  const int lane = threadIdx.x % 32;
  if constexpr (pair > 1) {
    if (lane < pair) arrive_in_block(shared.empty(stage), lane);
  } else {
    if (lane == 0) arrive(shared.empty(stage));
  }
}

DEVICE void multiply_tile(const Params& p, Sums& sums, Shared shared, Cursor<stages>& cursor, Span span, int first_row,
                          int team, Mapper& mapper) {
  int previous = 0;
  pin(sums);
#pragma unroll 1
  for (int step = span.first; step < span.end; ++step, cursor.advance()) {
    const u32 own_rows = shared.left(cursor.stage) + first_row * row_bytes;
    const u64 a = descriptor<row_bytes>(own_rows);
    const u64 b = descriptor<row_bytes>(shared.right(cursor.stage, step));
    await_phase(shared.full(cursor.stage), cursor.phase);
    mapper.apply(own_rows);
    mapper.request(p, step + 1);
    begin_products();
    UNROLL for (int tap = 0; tap < strip; ++tap) {
      UNROLL for (int k = 0; k < row_bytes / 32; ++k) {
        UNROLL for (int i = 0; i < row_blocks; ++i) {
          wgmma(sums[i], a + (i * 64 + tap * tap_rows) * row_bytes / 16 + 2 * k, b + tap * right_bytes / 16 + 2 * k,
                k > 0 || tap > 0 || step > span.first);
        }
      }
      commit_products();
      if (tap > 0) continue;
      await_products<1>();
      if (step > span.first) release(shared, previous);
    }
    previous = cursor.stage;
  }
  if (teams > 1 && threadIdx.x % 32 == 0) arrive(shared.turn(team ^ 1));
  await_products<0>();
  pin(sums);
  release(shared, previous);
}

template <class T, int Count>
DEVICE void own_sums(const T (&sums)[row_blocks][Count], int row, int group, T (&values)[8]) {
  UNROLL for (int i = 0; i < 8; ++i) values[i] = sums[row / 2][16 * group + i / 2 * 4 + row % 2 * 2 + i % 2];
  // Where columns are stored singly, ptxas 13.0 may join the roundings of two sums and move that above the wait for
  // them. So the sums first go through the addition of a -0 that it cannot see.
  if constexpr (floating<T> && (!Out::adjacent || !Main::Out::adjacent)) {
    const float zero = __uint_as_float(0x80000000 | blockIdx.y);
    UNROLL for (T& value : values) value += zero;
  }
}

/// `member` is the warp's number in its team. `mine(chunk)` tells which chunks this block finishes.
template <class Mine>
DEVICE void join_and_write(const Params& p, const Sums& sums, Writer& writer, Shared shared, int rank, int member,
                           Mine mine) {
  const int lane = threadIdx.x % 32;
  const auto slot = [&](int chunk, int part) {
    return shared.exchange() + ((member * Writer::chunks + chunk) / split * (split - 1) + part) * 1024 + lane * 16;
  };
  if constexpr (exchanges_in_ring) {
    if (lane < split) arrive_in_block(shared.vacated(), lane);
    await_phase(shared.vacated(), 0);
  }
  UNROLL for (int chunk = 0; chunk < Writer::chunks; ++chunk) {
    const int owner = (member * Writer::chunks + chunk) % split;
    if (owner == rank) continue;
    Sum values[8];
    own_sums(sums, chunk % (2 * row_blocks), chunk / (2 * row_blocks), values);
    const u32 to = slot(chunk, rank < owner ? rank : rank - 1);
    send(to, shared.exchanged(), owner, values);
    send(to + 512, shared.exchanged(), owner, values + 4);
  }
  await_phase(shared.exchanged(), 0);
  const auto all_sums = [&](int row, int group, Sum(&values)[8]) {
    own_sums(sums, row, group, values);
    UNROLL for (int i = 0; i < 2 * (split - 1); ++i) {
      Pack<Sum, 4> part;
      asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(part.words[0]), "=r"(part.words[1]), "=r"(part.words[2]), "=r"(part.words[3])
                   : "r"(slot(group * 2 * row_blocks + row, 0) + 512 * i));
      UNROLL for (int j = 0; j < 4; ++j) values[i % 2 * 4 + j] += part[j];
    }
  };
  writer.write(p, all_sums, mine);
}

#if FOLLOWED
/// A lane's eight adjacent results serve as its fragments as they are, since the next weights are packed in that order.
DEVICE void write_and_follow(const Params& p, const Sums& sums, Writer& writer, Shared shared) {
  constexpr int size = next_element_bytes;
  u32 fragments[row_blocks][tile_columns * size / 32][4];
  const auto keep = [&](int row, int group, const PackOf<Main::Out, 8>& pack) {
    const bool exists = 32 * group + 32 <= columns(p) || 32 * group + threadIdx.x % 4 * 8 < columns(p);
    UNROLL for (int i = 0; i < 2 * size; ++i) fragments[row / 2][size * group + i / 2][i % 2 * 2 + row % 2] =
        exists ? pack.words[i] : 0;
  };
  writer.write(
      p, [&](int row, int group, Sum(&values)[8]) { own_sums(sums, row, group, values); }, EveryChunk{}, Ignored{},
      keep);
  await_phase(shared.kept(), 0);
#pragma unroll(next_columns <= 2 * next_tile ? 2 : 1)
  for (int column = 0; column < next_columns; column += next_tile) {
    TileWriter<2 * row_blocks, next_tile / 32, 8, extras_ahead> next(p, column, output_columns);
    UNROLL for (int i = 0; i < 2 * row_blocks; ++i) next.rows[i] = writer.rows[i];
    next.prefetch(p);
    Result products[row_blocks][next_tile / 2];
    const u64 b = descriptor<32 * size>(shared.next_weights() + column * 32 * size);
    pin(products);
    begin_products();
    UNROLL for (int k = 0; k < tile_columns * size / 32; ++k) {
      UNROLL for (int i = 0; i < row_blocks; ++i)
          wgmma(products[i], fragments[i][k], b + k / size * next_columns * 2 * size + k % size * 2, k > 0);
    }
    commit_products();
    await_products<0>();
    pin(products);
    next.write(p, [&](int row, int group, Result(&values)[8]) { own_sums(products, row, group, values); });
  }
}
#endif

/// Negative if it has none.
template <class T>
DEVICE int output_row(const Params& p, int row) {
  if (row >= rows(p)) return -1;
  if constexpr (strip > 1) {
    const int line = static_cast<u32>(row) / static_cast<u32>(T::line(p));
    const int x = row - line * T::line(p);
    return x < T::output_extent(p, 1) ? line * T::output_extent(p, 1) + x : -1;
  }
  return row;
}

DEVICE void consume(const Params& p, Shared shared, const Work& work, int warp) {
  const int team = teams > 1 ? warp / team_warps : 0;
  const int member = warp % team_warps;
  const int first_row = member / 4 * row_blocks * 64;
  const auto mine = [&](int chunk) { return split == 1 || (member * Writer::chunks + chunk) % split == work.rank; };

  Cursor<stages> cursor;
  cursor.skip(team * steps);
  if constexpr (keeps_weights) await_phase(shared.kept(), 0);
  int round = 0;
  for (int turn = work.first + team * work.stride; turn < work.count; turn += teams * work.stride, ++round) {
    const int top = work.row(p, turn) + first_row;
    const Span span = work.span(p, turn);
    Writer writer(p, work.column(turn), columns(p));
    UNROLL for (int i = 0; i < 2 * row_blocks; ++i) {
      writer.rows[i] = output_row<First>(p, top + i / 2 * 64 + member % 4 * 16 + i % 2 * 8 + threadIdx.x % 32 / 4);
    }
    Mapper mapper(top);
    if (round == 0) await_inputs();
    mapper.request(p, span.first);
    writer.prefetch(p, mine);

    Sums sums;
    if (teams > 1) await_phase(shared.turn(team), (round + team + 1) % 2);
    multiply_tile(p, sums, shared, cursor, span, first_row, team, mapper);
    if (teams > 1) cursor.skip(steps);
#if FOLLOWED
    write_and_follow(p, sums, writer, shared);
#else
    if constexpr (split > 1) return join_and_write(p, sums, writer, shared, work.rank, member, mine);
    writer.write(p, [&](int row, int group, Sum(&values)[8]) { own_sums(sums, row, group, values); });
#endif
  }
}

DEVICE void compute(const Params& p) {
  extern __shared__ __align__(1024) char memory[];
  const Shared shared{shared_address(memory)};
  const Work work(p);
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (threadIdx.x == consumer_warps * 32) {
    UNROLL for (const TensorMap& map : p.map) prefetch_map(map);
  }
  if (threadIdx.x < stages) {
    barrier_init(shared.full(threadIdx.x), 1);
    barrier_init(shared.empty(threadIdx.x), team_warps * pair);
  }
  if (teams > 1 && threadIdx.x < teams) barrier_init(shared.turn(threadIdx.x), team_warps);
  if (kept_bytes + next_bytes > 0 && threadIdx.x == 0) barrier_init(shared.kept(), 1);
  if (split > 1 && threadIdx.x == 0) {
    barrier_init(shared.vacated(), team_warps * split);
    barrier_init(shared.exchanged(), 1);
    arrive_expecting(shared.exchanged(), ceil_div(team_warps * Writer::chunks - work.rank, split) * (split - 1) * 1024);
  }
  publish_barriers();
  if constexpr (cluster > 1) {
    cluster_arrive();
    cluster_wait();
  } else {
    __syncthreads();
  }

  if (warp >= consumer_warps) {
    if constexpr (moves_registers) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == consumer_warps) produce(p, shared, work);
    __syncwarp();
    // A block must stay while the other of its pair may still signal its barriers.
    if constexpr (pair > 1) cluster_arrive(), cluster_wait();
  } else {
    if constexpr (moves_registers) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(p, shared, work, warp);
    if constexpr (pair > 1) cluster_arrive(), cluster_wait();
  }
}
