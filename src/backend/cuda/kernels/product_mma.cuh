// The implicit GEMM for sm_80 and later: a ring of `stages` tiles filled by cp.async, multiplied by mma.sync in INT8,
// FP16 or TF32, or by plain FMAs in exact FP32. A tile's rows are `chunks` pieces of 16 bytes. With `slices` > 1,
// several sets of warps share the depth of each tile, which keeps a small product from waiting on one warp's latency.
#include "product.cuh"
#include "warp.cuh"

constexpr int per_chunk = 16 / sizeof(Element);
constexpr int tile_depth = chunks * per_chunk;
constexpr int left_bytes = tile_rows * chunks * 16;
constexpr int stage_bytes = (tile_rows + tile_columns) * chunks * 16;
constexpr int row_blocks = tile_rows / warps_down / 16;
constexpr int column_blocks = tile_columns / warps_across / 8;

/// Swizzled, so that one chunk of eight rows in a row touches every bank once.
DEVICE int place(int row, int chunk) { return (row * chunks + (chunk ^ (chunks == 4 ? row / 2 % 4 : row % 8))) * 16; }

template <class Operand, int Count, bool IsRight>
class Loader {
 public:
  DEVICE Loader(const Params& p, Index batch, Index first, Index end) {
    // Rows past the end repeat the last one. Their results are never stored.
    UNROLL for (int i = 0; i < turns; ++i) {
      rows_[i] = Operand::row(p, batch, fn::min<Index>(first + (IsRight ? column_fed_at(row(i)) : row(i)), end - 1));
    }
  }

  DEVICE void fill(const Params& p, Index step, char* tile) const {
    const Index k = step * tile_depth + chunk() * per_chunk;
    // Packed weights are padded with zeros to whole chunks.
    const Index end = IsRight && right_is_packed ? ceil_div(depth(p), per_chunk) * per_chunk : depth(p);
    UNROLL for (int i = 0; i < turns; ++i) {
      if (Count % rows_per_turn != 0 && row(i) >= Count) break;
      Index offset = 0;
      if constexpr (direct) {
        const bool exists = Operand::locate(p, rows_[i], k, offset) && k < end;
        copy_async(shared_address(tile + place(row(i), chunk())), Operand::data(p) + (exists ? offset : 0), exists);
      } else {
        Pack<typename Operand::T, per_chunk> loaded;
        UNROLL for (int j = 0; j < per_chunk; j += Operand::run) {
          if (Operand::locate(p, rows_[i], k + j, offset) && k + j < end) {
            loaded.template read<lesser(Operand::run, per_chunk)>(j, Operand::data(p) + offset);
          }
        }
        const auto& words = converted(loaded).words;
        *reinterpret_cast<uint4*>(tile + place(row(i), chunk())) = {words[0], words[1], words[2], words[3]};
      }
    }
  }

 private:
  static constexpr bool keeps_bits = same<typename Operand::T, Element> || sizeof(Element) == 1;
  static constexpr bool direct = keeps_bits && Operand::run >= per_chunk;
  static constexpr int rows_per_turn = threads / chunks;
  static constexpr int turns = ceil_div(Count, rows_per_turn);
  // Where the depth is not adjacent in memory the rows usually are, so neighbouring threads take those.
  static DEVICE int chunk() { return Operand::run > 1 ? threadIdx.x % chunks : threadIdx.x / rows_per_turn; }
  static DEVICE int row(int turn) {
    return turn * rows_per_turn + (Operand::run > 1 ? threadIdx.x / chunks : threadIdx.x % rows_per_turn);
  }

  template <class T>
  static DEVICE auto converted(const Pack<T, per_chunk>& pack) {
    if constexpr (keeps_bits) {
      return pack;
    } else {
      Wide<Element> values[per_chunk];
      UNROLL for (int i = 0; i < per_chunk; ++i) values[i] = pack[i];
      return Pack<Element, per_chunk>::of(values);
    }
  }

  typename Operand::Row rows_[turns];
};

using Sums = Result[row_blocks][column_blocks][4];

DEVICE void multiply_on_tensor_cores(Sums& sums, u32 stage, int first_row, int first_column, int first_chunk) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int pair = 0; pair < chunks / slices; pair += 2) {
    const int chunk = first_chunk + pair;
    u32 a[row_blocks][4];
    UNROLL for (int i = 0; i < row_blocks; ++i) {
      load_fragments(a[i], stage + place(first_row + 16 * i + lane % 16, chunk + lane / 16));
      if (same<Element, f32>) round_to_tf32(a[i]);
    }
    UNROLL for (int j = 0; j < column_blocks; j += 2) {
      u32 b[4];
      load_fragments(b,
                     stage + left_bytes + place(first_column + 8 * j + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
      if (same<Element, f32>) round_to_tf32(b);
      UNROLL for (int i = 0; i < row_blocks; ++i) {
        multiply<Element>(sums[i][j], a[i], b[0], b[1]);
        multiply<Element>(sums[i][j + 1], a[i], b[2], b[3]);
      }
    }
  }
}

/// Leaves each sum in the lane where the tensor cores would.
DEVICE void multiply_exactly(Sums& sums, const char* stage, int first_row, int first_column, int first_chunk) {
  const int lane = threadIdx.x % 32;
#pragma unroll 2
  for (int chunk = first_chunk; chunk < first_chunk + chunks / slices; ++chunk) {
    float4 a[2 * row_blocks];
    UNROLL for (int i = 0; i < 2 * row_blocks; ++i) {
      a[i] = *reinterpret_cast<const float4*>(stage + place(first_row + 8 * i + lane / 4, chunk));
    }
    UNROLL for (int j = 0; j < 2 * column_blocks; ++j) {
      const int column = first_column + j / 2 * 8 + lane % 4 * 2 + j % 2;
      const float4 b = *reinterpret_cast<const float4*>(stage + left_bytes + place(column, chunk));
      UNROLL for (int i = 0; i < 2 * row_blocks; ++i) {
        Result& total = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
        total = fmaf(a[i].w, b.w, fmaf(a[i].z, b.z, fmaf(a[i].y, b.y, fmaf(a[i].x, b.x, total))));
      }
    }
  }
}

struct alignas(16) FourSums {
  Result x, y, z, w;
};

/// Adds the other slices' sums to those of slice 0, in order.
DEVICE void join_slices(Sums& sums, FourSums* scratch, int slice) {
  constexpr int members = threads / slices;
  constexpr int blocks = row_blocks * column_blocks;
  __syncthreads();
  UNROLL for (int b = 0; b < blocks && slice > 0; ++b) {
    const Result* s = sums[b / column_blocks][b % column_blocks];
    scratch[((slice - 1) * blocks + b) * members + threadIdx.x % members] = {s[0], s[1], s[2], s[3]};
  }
  __syncthreads();
  UNROLL for (int b = 0; b < (slices - 1) * blocks && slice == 0; ++b) {
    const FourSums other = scratch[b * members + threadIdx.x];
    Result* s = sums[b % blocks / column_blocks][b % column_blocks];
    s[0] += other.x, s[1] += other.y, s[2] += other.z, s[3] += other.w;
  }
}

DEVICE void compute(const Params& p) {
  extern __shared__ __align__(128) char ring[];
  const Tile<tile_rows, tile_columns> tile(p, p.hints.own_piece());
  const Loader<Left, tile_rows, false> left(p, tile.batch, tile.first_row, rows(p));
  const Loader<Right, tile_columns, true> right(p, tile.batch, tile.first_column, columns(p));
  const int warp = threadIdx.x / 32;
  const int slice = warp / (warps_down * warps_across);
  const int first_row = warp / warps_across % warps_down * row_blocks * 16;
  const int first_column = warp % warps_across * column_blocks * 8;
  const Index steps = ceil_div(depth(p), tile_depth);

  TileWriter<2 * row_blocks, column_blocks / 4, 8, 4> writer(p, tile.output_column(p, first_column),
                                                             tile.output_end(p));
  UNROLL for (int i = 0; i < 2 * row_blocks; ++i) {
    writer.rows[i] = tile.output_row(p, first_row + 8 * i + threadIdx.x % 32 / 4);
  }
  if (!right_is_packed) await_inputs();
  for (int step = 0; step < stages - 1 && step < steps; ++step)
    right.fill(p, step, ring + step * stage_bytes + left_bytes);
  if (right_is_packed) await_inputs();
  for (int step = 0; step < stages - 1; ++step) {
    if (step < steps) left.fill(p, step, ring + step * stage_bytes);
    commit_copies();
  }
  if (slice == 0) writer.prefetch(p);

  Sums sums = {};
  int reading = 0;
#pragma unroll 1
  for (Index step = 0; step < steps; ++step) {
    await_copies<stages - 2>();
    __syncthreads();
    if (step + stages - 1 < steps) {
      char* free_stage = ring + (reading == 0 ? stages - 1 : reading - 1) * stage_bytes;
      left.fill(p, step + stages - 1, free_stage);
      right.fill(p, step + stages - 1, free_stage + left_bytes);
    }
    commit_copies();
    const char* stage = ring + reading * stage_bytes;
    if (exact) {
      multiply_exactly(sums, stage, first_row, first_column, slice * (chunks / slices));
    } else {
      multiply_on_tensor_cores(sums, shared_address(stage), first_row, first_column, slice * (chunks / slices));
    }
    reading = reading + 1 == stages ? 0 : reading + 1;
  }
  if (slices > 1) join_slices(sums, reinterpret_cast<FourSums*>(ring), slice);
  if (slice == 0) writer.write_fragments(p, sums);
}
