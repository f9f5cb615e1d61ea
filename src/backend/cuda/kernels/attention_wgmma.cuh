// Fused attention for Hopper. Each of `teams` warpgroups keeps 64 queries of one head and their blend, while one thread
// streams that head's keys and values through a ring by TMA. Blocks stay for head after head, so the next one arrives
// during this one, and one team's exponentials run beside another's products. A head lies in shared memory as panels of
// at most 64 columns.
#include "epilogue.cuh"
#include "hopper.cuh"

using Element = Queries::T;

constexpr int tile_queries = 64 * teams;
constexpr int key_panels = ceil_div(16 * key_steps, key_panel);
constexpr int query_bytes = key_panels * tile_queries * 2 * key_panel;
constexpr int key_bytes = key_panels * tile_keys * 2 * key_panel;
constexpr int stage_bytes = key_bytes + value_panels * tile_keys * 2 * value_panel;

struct Shared {
  u32 base;
  DEVICE u32 keys(int stage) const { return base + stage * stage_bytes; }
  DEVICE u32 values(int stage) const { return keys(stage) + key_bytes; }
  DEVICE u32 queries(int slot) const { return keys(stages) + slot * query_bytes; }
  /// The slots for queries have the barriers after those of the stages.
  DEVICE u32 full(int stage) const { return queries(query_slots) + 16 * stage; }
  DEVICE u32 empty(int stage) const { return full(stage) + 8; }
};

/// Some queries of one head.
struct Item {
  int head, first_query;

  static DEVICE int count(const Params& p) { return heads(p) * ceil_div(queries(p), tile_queries); }
  DEVICE Item(const Params& p, int turn) {
    const u32 number = p.hints.piece(turn, count(p));
    const u32 down = ceil_div(queries(p), tile_queries);
    head = number / down;
    first_query = number % down * tile_queries;
  }
};

template <class X, int Panels, int Width, int Rows>
DEVICE void fetch(const Params& p, const TensorMap& map, u32 to, u32 barrier, u32 head, int row) {
  const u32 each = heads_in_batch(p);
  UNROLL for (int panel = 0; panel < Panels; ++panel) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], "
        "[%2];" ::"r"(to + panel * Rows * 2 * Width),
        "l"(&map), "r"(barrier), "r"(panel * Width), "r"(row), "r"(X::by_head ? head % each : 0),
        "r"(X::by_batch ? head / each : 0)
        : "memory");
  }
}

DEVICE void produce(const Params& p, Shared shared) {
  UNROLL for (const TensorMap& map : p.map) prefetch_map(map);
  Cursor<stages> ring;
  Cursor<query_slots> slot;
  await_inputs();
  for (int turn = blockIdx.x; turn < Item::count(p); turn += gridDim.x, slot.advance()) {
    const Item item(p, turn);
    const u32 arrived = shared.full(stages + slot.stage);
    await_phase(shared.empty(stages + slot.stage), slot.phase ^ 1);
    arrive_expecting(arrived, query_bytes);
    fetch<Queries, key_panels, key_panel, tile_queries>(p, p.map[0], shared.queries(slot.stage), arrived, item.head,
                                                        item.first_query);
    for (int key = 0; key < keys(p); key += tile_keys, ring.advance()) {
      const u32 full = shared.full(ring.stage);
      await_phase(shared.empty(ring.stage), ring.phase ^ 1);
      arrive_expecting(full, stage_bytes);
      fetch<Keys, key_panels, key_panel, tile_keys>(p, p.map[1], shared.keys(ring.stage), full, item.head, key);
      fetch<Values, value_panels, value_panel, tile_keys>(p, p.map[2], shared.values(ring.stage), full, item.head, key);
    }
  }
}

/// A lane's share of the bias of `Count` keys, in the order of the scores.
template <int Count>
struct Biases {
  PackOf<Bias, 8> blocks[Count / 16];

  /// `starts` are the offsets of the lane's two rows, or of its place in the packed bias.
  DEVICE void read(const Params& p, const Index (&starts)[2], int first_key, int count) {
    UNROLL for (int j = 0; j < Count / 16 && biased; ++j) {
      if constexpr (bias_is_packed) {
        if (16 * j < count) blocks[j].template read<8>(0, Bias::data(p) + (starts[0] + (first_key / 16 + j) * 256));
      } else {
        constexpr int run = Bias::by_column ? lesser(Bias::run, 2) : 1;
        UNROLL for (int i = 0; i < 8; i += run) {
          const int key = 16 * j + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
          const auto* from =
              Bias::data(p) + (starts[Bias::by_query ? i / 2 % 2 : 0] + Bias::column(p, first_key + key));
          if (count == Count || key < count) blocks[j].template read<run>(i, from);
        }
      }
    }
  }
};

/// What a lane knows of its two queries.
struct Blend {
  Index bias_starts[2];
  float peaks[2];
  float totals[2] = {};
  float sums[value_panels][value_panel / 2] = {};

  /// Turns scores into weights, relative to the greatest score so far.
  template <int Count>
  DEVICE void weigh(float (&scores)[Count / 2], const Biases<Count>& biases, int count) {
    // Without a bias the scale joins the exponent's factor. With one, a mask near the lowest float must not overflow.
    const auto gain = static_cast<float>(scale());
    const float factor = biased ? log2_e : gain * log2_e;
    UNROLL for (int i = 0; i < Count / 2; ++i) {
      if (biased) scores[i] = scores[i] * gain + biases.blocks[i / 8][i % 8];
      if (i / 4 * 8 + 8 > count && i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2 >= count) scores[i] = -infinity();
    }
    UNROLL for (int row = 0; row < 2; ++row) {
      const auto score = [&](int i) -> float& { return scores[i / 2 * 4 + row * 2 + i % 2]; };
      float ends[2] = {peaks[row], score(1)};
      UNROLL for (int i = 0; i < Count / 4; ++i) ends[i % 2] = fmaxf(ends[i % 2], score(i));
      float peak = fmaxf(ends[0], ends[1]);
      peak = fmaxf(peak, shuffle_xor(peak, 1));
      peak = fmaxf(peak, shuffle_xor(peak, 2));
      const float base = peak == -infinity() ? 0 : peak;
      if constexpr (!one_tile) {
        const float shrink = quick_exp2((peaks[row] - base) * factor);
        peaks[row] = peak;
        totals[row] *= shrink;
        UNROLL for (auto& panel : sums) {
          UNROLL for (int i = 0; i < value_panel / 4; ++i) panel[i / 2 * 4 + row * 2 + i % 2] *= shrink;
        }
      }
      UNROLL for (int i = 0; i < Count / 4; ++i) {
        score(i) = quick_exp2(biased ? (score(i) - base) * factor : score(i) * factor - base * factor);
        totals[row] += score(i);
      }
    }
  }

  /// Takes in a tile of `count` keys. A warp that is not `busy` has no queries, but wgmma needs all four.
  template <int Count>
  DEVICE void absorb(const Params& p, Shared shared, Cursor<stages>& ring, u32 own_queries, int first_key, int count,
                     bool busy) {
    Biases<Count> biases;
    if (busy) biases.read(p, bias_starts, first_key, count);
    float scores[Count / 2];
    await_phase(shared.full(ring.stage), ring.phase);
    pin(scores);
    begin_products();
    UNROLL for (int step = 0; step < key_steps; ++step) {
      const int panel = 16 * step / key_panel * 2 * key_panel;
      const int within = 16 * step % key_panel / 8;
      wgmma(scores, descriptor<2 * key_panel>(own_queries) + panel * tile_queries / 16 + within,
            descriptor<2 * key_panel>(shared.keys(ring.stage)) + panel * tile_keys / 16 + within, step > 0);
    }
    commit_products();
    await_products<0>();
    pin(scores);

    u32 weights[Count / 16][4] = {};
    if (busy) {
      weigh<Count>(scores, biases, count);
      UNROLL for (int i = 0; i < Count / 4; ++i) weights[i / 4][i % 4] =
          round_pair<Element>(scores[2 * i], scores[2 * i + 1]);
    }
    UNROLL for (int i = 0; i < Count / 4; ++i) asm volatile("" : "+r"(weights[i / 4][i % 4])::"memory");
    pin(sums);
    begin_products();
    UNROLL for (int i = 0; i < Count / 16 * value_panels; ++i) {
      const int row = i % value_panels * tile_keys + i / value_panels * 16;
      wgmma(sums[i % value_panels], weights[i / value_panels],
            descriptor<2 * value_panel>(shared.values(ring.stage)) + row * 2 * value_panel / 16, 1);
    }
    commit_products();
    await_products<0>();
    pin(sums);
  }

  /// The lanes of a quad trade their pairs of columns, so that each stores eight adjacent ones.
  DEVICE void write(const Params& p, int row, Index output_row) const {
    const int member = threadIdx.x % 4;
    float total = totals[row] + shuffle_xor(totals[row], 1);
    const float share = quick_reciprocal(total + shuffle_xor(total, 2));
    UNROLL for (int first = 0; first < value_panels * value_panel; first += 32) {
      if (first >= value_size(p)) break;
      PackOf<Out, 2> pairs[4];
      UNROLL for (int j = 0; j < 4; ++j) {
        const float* own = sums[first / value_panel] + (first % value_panel / 8 + j) * 4 + row * 2;
        const int column = first + 8 * j + 2 * member;
        ColumnExtras<2> by_column;
        CellExtras<2> by_cell;
        if (output_row >= 0 && column < value_size(p)) {
          by_column.read(p, output_row, column, value_size(p));
          by_cell.read(p, output_row, column, value_size(p));
        }
        const Result results[2] = {own[0] * share, own[1] * share};
        pairs[j] = finished<2>(results, by_column, by_cell);
      }
      PackOf<Out, 8> pack;
      constexpr int words = PackOf<Out, 2>::count;
      UNROLL for (int word = 0; word < words; ++word) {
        UNROLL for (int bit = 1; bit <= 2; bit *= 2) {
          UNROLL for (int j = 0; j < 4; ++j) {
            if ((j & bit) != 0) continue;
            u32& low = pairs[j].words[word];
            u32& high = pairs[j + bit].words[word];
            const bool upper = (member & bit) != 0;
            const u32 traded = shuffle_xor(upper ? low : high, bit);
            low = upper ? traded : low;
            high = upper ? high : traded;
          }
        }
        UNROLL for (int j = 0; j < 4; ++j) pack.words[j * words + word] = pairs[j].words[word];
      }
      if (output_row >= 0 && first + 8 * member < value_size(p))
        store<Out, 8>(p, output_row, first + 8 * member, value_size(p), pack);
    }
  }
};

DEVICE void consume(const Params& p, Shared shared, int warp) {
  const int lane = threadIdx.x % 32;
  const int last_key = (keys(p) - 1) / tile_keys * tile_keys;
  Cursor<stages> ring;
  Cursor<query_slots> slot;
  const auto release = [&] {
    if (lane == 0) arrive(shared.empty(ring.stage));
    ring.advance();
  };
  await_inputs();
  for (int turn = blockIdx.x; turn < Item::count(p); turn += gridDim.x, slot.advance()) {
    const Item item(p, turn);
    const int top = item.first_query + 16 * warp;
    const bool busy = top < queries(p);
    const u32 own_queries = shared.queries(slot.stage) + warp / 4 * 64 * 2 * key_panel;
    Blend blend;
    UNROLL for (int row = 0; row < 2; ++row) {
      blend.peaks[row] = -infinity();
      blend.bias_starts[row] = bias_is_packed
                                   ? bias_plane(p, item.head) + top / 16 * ceil_div(keys(p), 16) * 256 + 8 * lane
                                   : Bias::row(p, item.head * queries(p)) +
                                         lesser(top + 8 * row + lane / 4, queries(p) - 1) * Bias::pitch(p);
    }
    await_phase(shared.full(stages + slot.stage), slot.phase);
    if (item.first_query + warp / 4 * 64 < queries(p)) {
#pragma unroll 1
      for (int key = 0; key < last_key; key += tile_keys, release()) {
        blend.absorb<tile_keys>(p, shared, ring, own_queries, key, tile_keys, busy);
      }
      blend.absorb<last_keys>(p, shared, ring, own_queries, last_key, keys(p) - last_key, busy);
      release();
    } else {
      for (int key = 0; key <= last_key; key += tile_keys, release()) await_phase(shared.full(ring.stage), ring.phase);
    }
    if (lane == 0) arrive(shared.empty(stages + slot.stage));
    UNROLL for (int row = 0; row < 2 && busy; ++row) {
      const int query = top + 8 * row + lane / 4;
      blend.write(p, row, query < queries(p) ? item.head * queries(p) + query : -1);
    }
  }
}

DEVICE void compute(const Params& p) {
  extern __shared__ __align__(1024) char memory[];
  const Shared shared{shared_address(memory)};
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (threadIdx.x < stages + query_slots) {
    barrier_init(shared.full(threadIdx.x), 1);
    barrier_init(shared.empty(threadIdx.x), 4 * teams);
  }
  publish_barriers();
  __syncthreads();
  if (warp < 4 * teams) {
    consume(p, shared, warp);
  } else if (threadIdx.x % 32 == 0) {
    produce(p, shared);
  }
}
