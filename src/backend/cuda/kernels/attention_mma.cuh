// Fused attention in FP16 or BF16 on tensor cores. A warp keeps 16 `row_blocks` queries and their blend in registers
// while keys and values stream through shared memory, `tile_keys` at a time, so the scores never reach memory.
#include "epilogue.cuh"
#include "warp.cuh"

using Element = Queries::T;

constexpr int warp_queries = 16 * row_blocks;
constexpr int tile_queries = threads / 32 * warp_queries;
// Padded rows touch every bank once in eight.
constexpr int key_pitch = 32 * key_steps + 16;
constexpr int value_pitch = 32 * value_steps + 16;
constexpr int stage_bytes = tile_keys * (key_pitch + value_pitch);
constexpr int key_blocks = tile_keys / 8;

/// Rows [first, first + Count) of a head, with zeros past its `length` rows and `size` columns.
template <class X, int Count, int Steps>
DEVICE void fetch(const Params& p, u32 to, Index head, Index first, Index length, Index size) {
  const Element* start = X::data(p) + X::row(p, head * length);
  UNROLL for (int turn = 0; turn < ceil_div(Count * 2 * Steps, threads); ++turn) {
    const u32 item = turn * threads + threadIdx.x;
    const int row = item / (2 * Steps);
    const int chunk = item % (2 * Steps);
    if (Count * 2 * Steps % threads != 0 && row >= Count) break;
    const bool exists = first + row < length && 8 * chunk < size;
    copy_async(to + row * (32 * Steps + 16) + 16 * chunk,
               start + (exists ? (first + row) * X::pitch(p) + 8 * chunk : 0), exists);
  }
}

struct Queried {
  u32 fragments[row_blocks][key_steps][4];
  Index bias_rows[2 * row_blocks];
  float peaks[2 * row_blocks];
  float totals[2 * row_blocks] = {};
  float blends[row_blocks][2 * value_steps][4] = {};

  /// Takes in a tile of keys. Only the last tile is `Ragged`.
  template <bool Ragged>
  DEVICE void absorb(const Params& p, u32 stage, Index first_key) {
    const int lane = threadIdx.x % 32;
    const int count = Ragged ? keys(p) - first_key : tile_keys;
    PackOf<Bias, 2> biases[2 * row_blocks][key_blocks];
    UNROLL for (int j = 0; j < key_blocks && biased; ++j) {
      constexpr int run = Bias::by_column ? lesser(Bias::run, 2) : 1;
      UNROLL for (int i = 0; i < 4 * row_blocks; i += run) {
        const int key = 8 * j + lane % 4 * 2 + i % 2;
        const auto* from = Bias::data(p) + (bias_rows[i / 2] + Bias::column(p, first_key + key));
        if (!Ragged || key < count) biases[i / 2][j].template read<run>(i % 2, from);
      }
    }

    float scores[row_blocks][key_blocks][4] = {};
    UNROLL for (int j = 0; j < key_blocks; j += 2) {
      if (8 * j >= count) break;
      UNROLL for (int step = 0; step < key_steps; ++step) {
        u32 b[4];
        load_fragments(b, stage + (8 * j + lane / 16 * 8 + lane % 8) * key_pitch + 32 * step + lane / 8 % 2 * 16);
        UNROLL for (int i = 0; i < row_blocks; ++i) {
          multiply<Element>(scores[i][j], fragments[i][step], b[0], b[1]);
          multiply<Element>(scores[i][j + 1], fragments[i][step], b[2], b[3]);
        }
      }
    }

    // Without a bias the scale joins the exponent's factor. With one, a mask near the lowest float must not overflow.
    const auto gain = static_cast<float>(scale());
    const float factor = biased ? log2_e : gain * log2_e;
    UNROLL for (int row = 0; row < 2 * row_blocks; ++row) {
      const auto score = [&](int i) -> float& { return scores[row / 2][i / 2][row % 2 * 2 + i % 2]; };
      float peak = peaks[row];
      UNROLL for (int i = 0; i < 2 * key_blocks; ++i) {
        if (i / 4 * 16 >= count) break;
        if (biased) score(i) = score(i) * gain + biases[row][i / 2][i % 2];
        if (Ragged && i / 2 * 8 + lane % 4 * 2 + i % 2 >= count) score(i) = -infinity();
        peak = fmaxf(peak, score(i));
      }
      peak = fmaxf(peak, shuffle_xor(peak, 1));
      peak = fmaxf(peak, shuffle_xor(peak, 2));
      const float base = peak == -infinity() ? 0 : peak;
      const float shrink = quick_exp2((peaks[row] - base) * factor);
      peaks[row] = peak;
      totals[row] *= shrink;
      UNROLL for (int i = 0; i < 2 * key_blocks; ++i) {
        if (i / 4 * 16 >= count) break;
        score(i) = quick_exp2(biased ? (score(i) - base) * factor : score(i) * factor - base * factor);
        totals[row] += score(i);
      }
      UNROLL for (int i = 0; i < 4 * value_steps; ++i) blends[row / 2][i / 2][row % 2 * 2 + i % 2] *= shrink;
    }

    UNROLL for (int j = 0; j < key_blocks; j += 2) {
      if (8 * j >= count) break;
      u32 a[row_blocks][4];
      u32 rest[row_blocks][4];  // What rounding took from the weights.
      UNROLL for (int i = 0; i < 4 * row_blocks; ++i) {
        const float* weights = scores[i / 4][j + i % 4 / 2] + i % 2 * 2;
        const Pack<Element, 2> rounded{{round_pair<Element>(weights[0], weights[1])}};
        a[i / 4][i % 4] = rounded.words[0];
        if (exact) rest[i / 4][i % 4] = round_pair<Element>(weights[0] - rounded[0], weights[1] - rounded[1]);
      }
      UNROLL for (int step = 0; step < value_steps; ++step) {
        u32 b[4];
        load_fragments_transposed(
            b, stage + tile_keys * key_pitch + (8 * j + lane % 16) * value_pitch + 32 * step + lane / 16 * 16);
        UNROLL for (int i = 0; i < row_blocks; ++i) {
          multiply<Element>(blends[i][2 * step], a[i], b[0], b[1]);
          multiply<Element>(blends[i][2 * step + 1], a[i], b[2], b[3]);
          if (!exact) continue;
          multiply<Element>(blends[i][2 * step], rest[i], b[0], b[1]);
          multiply<Element>(blends[i][2 * step + 1], rest[i], b[2], b[3]);
        }
      }
    }
  }
};

DEVICE void compute(const Params& p) {
  extern __shared__ __align__(128) char memory[];
  const u32 ring = shared_address(memory);
  const u32 query_tile = ring + stages * stage_bytes;
  const int lane = threadIdx.x % 32;
  const Index down = ceil_div(queries(p), tile_queries);
  const Index head = static_cast<Index>(p.hints.own_piece()) / down;
  const Index tile_start = static_cast<Index>(p.hints.own_piece()) % down * tile_queries;
  const int first_row = threadIdx.x / 32 * warp_queries;
  const bool busy = tile_start + first_row < queries(p);
  const Index tiles = ceil_div(keys(p), tile_keys);
  const auto fetch_tile = [&](Index tile) {
    if (tile < tiles) {
      const u32 stage = ring + tile % stages * stage_bytes;
      fetch<Keys, tile_keys, key_steps>(p, stage, head, tile * tile_keys, keys(p), key_size(p));
      fetch<Values, tile_keys, value_steps>(p, stage + tile_keys * key_pitch, head, tile * tile_keys, keys(p),
                                            value_size(p));
    }
    commit_copies();
  };

  TileWriter<2 * row_blocks, 2 * value_steps, 2, 4> writer(p, 0, value_size(p));
  Queried state;
  UNROLL for (int i = 0; i < 2 * row_blocks; ++i) {
    const Index query = tile_start + first_row + 8 * i + lane / 4;
    writer.rows[i] = query < queries(p) ? head * queries(p) + query : -1;
    state.bias_rows[i] = Bias::row(p, head * queries(p)) + fn::min<Index>(query, queries(p) - 1) * Bias::pitch(p);
    state.peaks[i] = -infinity();
  }
  await_inputs();
  fetch<Queries, tile_queries, key_steps>(p, query_tile, head, tile_start, queries(p), key_size(p));
  // If the ring holds every key, all of them are asked for at once and none is overwritten.
  constexpr int lead = holds_all_keys ? stages : stages - 1;
  UNROLL for (int tile = 0; tile < lead; ++tile) fetch_tile(tile);

  const auto await_tile = [&](Index tile) {
    await_copies<lead - 1>();
    __syncthreads();
    if (holds_all_keys) commit_copies();
    if (!holds_all_keys) fetch_tile(tile + lead);
  };
  await_tile(0);
  UNROLL for (int i = 0; i < row_blocks * key_steps; ++i) {
    const int row = first_row + i / key_steps * 16 + lane % 16;
    load_fragments(state.fragments[i / key_steps][i % key_steps],
                   query_tile + row * key_pitch + i % key_steps * 32 + lane / 16 * 16);
  }
  const Index whole = keys(p) / tile_keys;
#pragma unroll 1
  for (Index tile = 0; tile < whole; ++tile) {
    if (busy) state.absorb<false>(p, ring + tile % stages * stage_bytes, tile * tile_keys);
    if (tile + 1 < tiles) await_tile(tile + 1);
  }
  if (!busy) return;
  if (whole < tiles) state.absorb<true>(p, ring + whole % stages * stage_bytes, whole * tile_keys);

  UNROLL for (int row = 0; row < 2 * row_blocks; ++row) {
    float total = state.totals[row];
    total += shuffle_xor(total, 1);
    const float share = quick_reciprocal(total + shuffle_xor(total, 2));
    UNROLL for (int i = 0; i < 4 * value_steps; ++i) state.blends[row / 2][i / 2][row % 2 * 2 + i % 2] *= share;
  }
  writer.prefetch(p);
  writer.write_fragments(p, state.blends);
}
