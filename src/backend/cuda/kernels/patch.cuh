// Convolutions with few channels, where an implicit GEMM would spend its time fetching each pixel once for each tap.
// A block keeps all the weights and one patch of the input in shared memory, and stays for patch after patch.
// In a `thin` layer (at most 4 channels, of any type and strides) a pixel is 8 bytes and a step of the depth is four
// taps. Otherwise a step is two chunks of 8 channels. `Last` is the layer that makes the output. If the kernel runs a
// chain, the convolution `Lead` makes the patch of that layer, which so never reaches memory.
#pragma once

#include "epilogue.cuh"
#include "warp.cuh"

constexpr int warps = threads / 32;

/// What layer L reads for Height x Width of its results.
template <class L, int Height, int Width>
struct Patch {
  using Layer = L;
  static constexpr int height = (Height - 1) * L::stride(0) + (L::size(0) - 1) * L::dilation(0) + 1;
  static constexpr int width = (Width - 1) * L::stride(1) + (L::size(1) - 1) * L::dilation(1) + 1;
  static constexpr int chunks = L::thin ? 1 : L::channels / 8;
  // An odd number of chunks, so that eight pixels in a row touch every bank once.
  static constexpr int pixel_bytes = L::thin ? 8 : (chunks | 1) * 16;
  static constexpr int bytes = ceil_div(height * width * pixel_bytes, 16) * 16;
  static constexpr int pieces = L::size(0) * L::size(1) * chunks;
  static constexpr int steps = ceil_div(pieces, L::thin ? 4 : 2);
  static constexpr int weight_bytes = steps * L::tile_columns * 32;

  /// With a stride of 2 the even pixels of a line come first, so that those of one tap are neighbours.
  static constexpr int place(int y, int x) {
    return (y * width + (L::stride(1) == 2 ? x % 2 * ceil_div(width, 2) + x / 2 : x)) * pixel_bytes;
  }
  /// Of the first tap of a result. That of another piece of the depth is `piece_offset` further.
  static constexpr int corner(int y, int x) {
    return (y * L::stride(0) * width + (L::stride(1) == 2 ? x : x * L::stride(1))) * pixel_bytes;
  }
  static constexpr int piece_offset(int piece) {
    const int tap = piece / chunks;
    return place(tap / L::size(1) * L::dilation(0), tap % L::size(1) * L::dilation(1)) + piece % chunks * 16;
  }
};

using LastPatch = Patch<Last, tile_height, tile_width>;

/// The first pixel of a tile or of a patch.
struct Place {
  Index image, y, x;

  static DEVICE Index tiles(const Params& p) {
    return Last::images(p) * ceil_div(Last::output_extent(p, 0), tile_height) *
           ceil_div(Last::output_extent(p, 1), tile_width);
  }
  static DEVICE Place of_turn(const Params& p, Index turn) {
    const u32 tile = p.hints.piece(turn, tiles(p));
    const u32 across = ceil_div(Last::output_extent(p, 1), tile_width);
    const u32 down = ceil_div(Last::output_extent(p, 0), tile_height);
    return {Index(tile / across / down), Index(tile / across % down * tile_height), Index(tile % across * tile_width)};
  }
  template <class L>
  DEVICE Place behind(const Params& p) const {
    return {image, y * L::stride(0) - L::before(p, 0), x * L::stride(1) - L::before(p, 1)};
  }
  /// Whether a pixel of a patch that starts here lies in the input of L.
  template <class L>
  DEVICE bool holds(const Params& p, int down, int across) const {
    return static_cast<u32>(y + down) < L::extent(p, 0) && static_cast<u32>(x + across) < L::extent(p, 1);
  }
};

/// A patch on its way: in registers if it is thin, since it must be widened to four channels.
template <class P>
class Fetch {
  using L = typename P::Layer;
  using Stored = typename L::Stored;

 public:
  DEVICE void start(const Params& p, Place place, char* patch) {
    const Stored* corner =
        L::source(p) + (place.image * L::image_pitch(p) + place.y * L::pitch(p, 0) + place.x * L::pitch(p, 1));
    each([&](int turn, int y, int x, int chunk) {
      const bool exists = place.holds<L>(p, y, x);
      const Stored* from = corner + (y * L::pitch(p, 0) + x * L::pitch(p, 1));
      if constexpr (L::thin) {
        UNROLL for (int c = 0; c < L::channels; ++c) held_[turn][c] = exists ? from[c * L::channel_pitch(p)] : Stored{};
      } else {
        copy_async(shared_address(patch + P::place(y, x) + chunk * 16), exists ? from + chunk * 8 : L::source(p),
                   exists);
      }
    });
  }

  DEVICE void complete(char* patch) const {
    if constexpr (L::thin) {
      each([&](int turn, int y, int x, int) {
        u32 words[2] = {};
        UNROLL for (int c = 0; c < L::channels; ++c) {
          if constexpr (same<Stored, Element>) {
            words[c / 2] |= u32{held_[turn][c].bits} << (c % 2 * 16);
          } else if (c % 2 == 0) {
            words[c / 2] = round_pair<Element>(
                widen(held_[turn][c]), c + 1 < L::channels ? widen(held_[turn][lesser(c + 1, L::channels - 1)]) : 0);
          }
        }
        *reinterpret_cast<uint2*>(patch + P::place(y, x)) = {words[0], words[1]};
      });
    }
    commit_copies();
    await_copies<0>();
    __syncthreads();
  }

 private:
  static constexpr int items = P::height * P::width * P::chunks;
  static constexpr int turns = ceil_div(items, threads);

  template <class Visit>
  static DEVICE void each(Visit visit) {
    UNROLL for (int turn = 0; turn < turns; ++turn) {
      const u32 item = turn * threads + threadIdx.x;
      if (items % threads == 0 || turn + 1 < turns || item < items)
        visit(turn, item / P::chunks / P::width, item / P::chunks % P::width, item % P::chunks);
    }
  }

  Stored held_[L::thin ? turns : 1][L::thin ? L::channels : 1];
};

template <class P>
DEVICE void fetch_weights(const Params& p, char* to) {
  for (int i = threadIdx.x; i < P::weight_bytes / 16; i += threads) {
    copy_async(shared_address(to + 16 * i), P::Layer::weights(p) + 8 * i, true);
  }
}

/// Those of 16 columns, from block `j` of 8 on.
template <class P>
DEVICE uint4 weights_of(const char* weights, int step, int j) {
  return reinterpret_cast<const uint4*>(weights)[(step * P::Layer::tile_columns / 8 + j) * 16 + threadIdx.x % 32];
}

/// Adds up `Blocks` blocks of 16 results. `corner(block, i)` is the `P::corner` of result i of a block.
template <class P, int Blocks, class Corner>
DEVICE void multiply_blocks(float (&sums)[Blocks][P::Layer::tile_columns / 8][4], const char* patch,
                            const char* weights, const char* zeros, Corner corner) {
  constexpr bool thin = P::Layer::thin;
  constexpr int ways = thin ? 4 : 2;
  const int lane = threadIdx.x % 32;
  const int way = thin ? lane % 4 : lane / 16;
  UNROLL for (int step = 0; step < P::steps; ++step) {
    int offset = P::piece_offset(ways * step);
    UNROLL for (int other = 1; other < ways; ++other) offset =
        way == other ? P::piece_offset(ways * step + other) : offset;
    const bool exists = ways * (step + 1) <= P::pieces || ways * step + way < P::pieces;
    u32 a[Blocks][4];
    UNROLL for (int i = 0; i < Blocks; ++i) {
      if constexpr (thin) {
        UNROLL for (int half = 0; half < 2; ++half) {
          const uint2 pixel =
              *reinterpret_cast<const uint2*>(exists ? patch + corner(i, 8 * half + lane / 4) + offset : zeros);
          a[i][half] = pixel.x, a[i][half + 2] = pixel.y;
        }
      } else {
        load_fragments(a[i], shared_address(exists ? patch + corner(i, lane % 16) + offset : zeros));
      }
    }
    UNROLL for (int j = 0; j < P::Layer::tile_columns / 8; j += 2) {
      const uint4 b = weights_of<P>(weights, step, j);
      UNROLL for (int i = 0; i < Blocks; ++i) {
        multiply<Element>(sums[i][j], a[i], b.x, b.y);
        multiply<Element>(sums[i][j + 1], a[i], b.z, b.w);
      }
    }
  }
}

#if CHAINED
/// Fetches the input of `Lead` a tile ahead, and makes the patch of `Last` from it.
class Supplier {
  using P = Patch<Lead, LastPatch::height, LastPatch::width>;
  static constexpr int pixels = LastPatch::height * LastPatch::width;
  static constexpr int groups = Lead::tile_columns / (4 * Lead::width);

 public:
  static constexpr int bytes = P::weight_bytes + 2 * P::bytes + LastPatch::bytes;

  DEVICE Supplier(const Params& p, char* memory) : memory_(memory) {
    fetch_weights<P>(p, memory);
    UNROLL for (int group = 0; group < groups; ++group) {
      if (column(group) < Last::channels) by_column_[group].read(p, 0, column(group), Last::channels);
    }
  }

  DEVICE void request(const Params& p, Index turn, int side) {
    fetch_.start(p, Place::of_turn(p, turn).behind<Last>(p).behind<Lead>(p), input(side));
  }

  DEVICE const char* patch(const Params& p, Index turn, int side, const char* zeros) {
    fetch_.complete(input(side));
    if (turn + gridDim.x < Place::tiles(p)) request(p, turn + gridDim.x, side ^ 1);
    const Place place = Place::of_turn(p, turn).behind<Last>(p);
    constexpr int count = ceil_div(pixels, 16 * lead_blocks);
    UNROLL for (int round = 0; round < ceil_div(count, warps); ++round) {
      const u32 batch = round * warps + threadIdx.x / 32;
      if ((round + 1) * warps <= count || batch < count) make(p, place, input(side), zeros, batch * 16 * lead_blocks);
    }
    __syncthreads();
    return input(2);
  }

 private:
  static DEVICE int column(int group) { return (4 * group + threadIdx.x % 4) * Lead::width; }
  DEVICE char* input(int side) const { return memory_ + P::weight_bytes + side * P::bytes; }

  DEVICE void make(const Params& p, Place place, const char* from, const char* zeros, u32 first) const {
    float sums[lead_blocks][Lead::tile_columns / 8][4] = {};
    multiply_blocks<P>(sums, from, memory_, zeros, [&](int block, int i) {
      const u32 pixel = min(first + 16 * block + i, u32{pixels - 1});
      return P::corner(pixel / LastPatch::width, pixel % LastPatch::width);
    });
    UNROLL for (int row = 0; row < 2 * lead_blocks; ++row) {
      const u32 pixel = first + 8 * row + threadIdx.x % 32 / 4;
      const int y = pixel / LastPatch::width;
      const int x = pixel % LastPatch::width;
      const bool exists = place.holds<Last>(p, y, x);
      UNROLL for (int group = 0; group < groups; ++group) {
        constexpr int width = Lead::width;
        if (pixel >= pixels || (Last::channels < Lead::tile_columns && column(group) >= Last::channels)) continue;
        float values[width];
        UNROLL for (int i = 0; i < width; ++i) {
          values[i] =
              Lead::epilogue(sums[row / 2][(group * width + i) / 2][row % 2 * 2 + i % 2], by_column_[group], {}, i);
        }
        Pack<Element, width> made = Pack<Element, width>::of(values);
        UNROLL for (u32& word : made.words) word = exists ? word : padding_word;
        char* to = input(2) + LastPatch::place(y, x) + 2 * column(group);
        if constexpr (width == 8) {
          *reinterpret_cast<uint4*>(to) = {made.words[0], made.words[1], made.words[2], made.words[3]};
        } else {
          *reinterpret_cast<uint2*>(to) = {made.words[0], made.words[1]};
        }
      }
    }
  }

  char* memory_;
  Fetch<P> fetch_;
  Lead::ColumnExtras<Lead::width> by_column_[groups];
};
#else
/// Fetches the patch of `Last` a tile ahead.
class Supplier {
 public:
  static constexpr int bytes = 2 * LastPatch::bytes;

  DEVICE Supplier(const Params&, char* memory) : memory_(memory) {}

  DEVICE void request(const Params& p, Index turn, int side) {
    fetch_.start(p, Place::of_turn(p, turn).behind<Last>(p), memory_ + side * LastPatch::bytes);
  }

  DEVICE const char* patch(const Params& p, Index turn, int side, const char*) {
    fetch_.complete(memory_ + side * LastPatch::bytes);
    if (turn + gridDim.x < Place::tiles(p)) request(p, turn + gridDim.x, side ^ 1);
    return memory_ + side * LastPatch::bytes;
  }

 private:
  char* memory_;
  Fetch<LastPatch> fetch_;
};
#endif

/// Negative past the edges.
DEVICE Index output_row(const Params& p, Place tile, int down, int across) {
  const Index y = tile.y + down;
  const Index x = tile.x + across;
  const bool exists = y < Last::output_extent(p, 0) && x < Last::output_extent(p, 1);
  return exists ? (tile.image * Last::output_extent(p, 0) + y) * Last::output_extent(p, 1) + x : -1;
}
