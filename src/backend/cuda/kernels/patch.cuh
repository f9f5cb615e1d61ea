// Convolutions with few channels, where an implicit GEMM would spend its time fetching each pixel once for each tap.
// A block keeps all the weights and one patch of the input in shared memory, and stays for patch after patch.
// In a `thin` layer (at most 4 channels, of any type and strides) a pixel is 8 bytes, and a step of the depth is four
// taps of one line. Otherwise each chunk of 8 channels has a plane of its own, and a step is two chunks. `Last` is the
// layer that makes the output. In a chain the convolution `Lead` makes its patch, which so never reaches memory.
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
  static constexpr int pixel_bytes = L::thin ? 8 : 16;
  // Skewed, so that the chunks of a few neighbouring pixels lie in different banks.
  static constexpr int plane_bytes = ceil_div(height * width * pixel_bytes, 128) * 128 + (chunks == 2 ? 64 : 32);
  static constexpr int bytes = chunks * plane_bytes;
  static constexpr int pieces = L::size(0) * L::size(1) * chunks;
  static constexpr int line_steps = ceil_div(L::size(1), 4);
  static constexpr int steps = L::thin ? L::size(0) * line_steps : ceil_div(pieces, 2);
  /// With a stride of 2 the even pixels of a line come first, so that those of one tap are neighbours.
  static constexpr bool dealt = !L::thin && L::stride(1) == 2;

  static constexpr int place(int y, int x) {
    return (y * width + (dealt ? x % 2 * ceil_div(width, 2) + x / 2 : x)) * pixel_bytes;
  }
  static constexpr int channel_offset(u32 channel) { return channel / 8 * plane_bytes + channel % 8 * 2; }
  /// Of the first tap of a result. That of another piece of the depth is `piece_offset` further.
  static constexpr int corner(int y, int x) {
    return (y * L::stride(0) * width + (dealt ? x : x * L::stride(1))) * pixel_bytes;
  }
  static constexpr int piece_offset(int piece) {
    const int tap = piece / chunks;
    return place(tap / L::size(1) * L::dilation(0), tap % L::size(1) * L::dilation(1)) + piece % chunks * plane_bytes;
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
    const Index corner = place.image * L::image_pitch(p) + place.y * L::pitch(p, 0) + place.x * L::pitch(p, 1);
    const auto fetch_all = [&](bool inside) {
      each([&](int turn, int y, int x, int chunk) {
        const bool exists = inside || place.holds<L>(p, y, x);
        Index offset = corner + (y * L::pitch(p, 0) + x * L::pitch(p, 1) + chunk * 8);
        asm("" : "+r"(offset));  // Or the sum is done in 64 bits.
        const Stored* from = L::source(p) + offset;
        if constexpr (L::thin) {
          UNROLL for (int c = 0; c < L::channels; ++c) {
            held_[turn][c] = {};
            if (exists) held_[turn][c].template read<1>(0, from + c * L::channel_pitch(p));
          }
        } else {
          copy_async(shared_address(patch + P::place(y, x) + chunk * P::plane_bytes), exists ? from : L::source(p),
                     exists);
        }
      });
    };
    if (place.holds<L>(p, 0, 0) && place.holds<L>(p, P::height - 1, P::width - 1)) {
      fetch_all(true);
    } else {
      fetch_all(false);
    }
  }

  DEVICE void complete(char* patch) const {
    if constexpr (L::thin) {
      each([&](int turn, int y, int x, int) {
        u32 words[2] = {};
        UNROLL for (int c = 0; c < L::channels; ++c) {
          if constexpr (same<Stored, Element>) {
            words[c / 2] |= held_[turn][c].words[0] << (c % 2 * 16);
          } else if (c % 2 == 0) {
            words[c / 2] = round_pair<Element>(
                held_[turn][c][0], c + 1 < L::channels ? held_[turn][lesser(c + 1, L::channels - 1)][0] : 0);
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

  Pack<Stored, 1> held_[L::thin ? turns : 1][L::thin ? L::channels : 1];
};

/// In registers if they are few, since reading them would take much of shared memory's time.
template <class P>
class Weights {
  using L = typename P::Layer;
  static constexpr int count = P::steps * L::tile_columns / 16;

 public:
  static constexpr int bytes = L::holds_weights ? 0 : 512 * count;

  DEVICE Weights(const Params& p, char* memory) : shared_(reinterpret_cast<uint4*>(memory)) {
    const auto* from = reinterpret_cast<const uint4*>(L::weights(p));
    UNROLL for (int i = 0; i < count && L::holds_weights; ++i) held_[i] = from[32 * i + threadIdx.x % 32];
    for (int i = threadIdx.x; i < bytes / 16; i += threads) copy_async(shared_address(shared_ + i), from + i, true);
  }

  /// Those of 16 columns, from block `j` of 8 on.
  DEVICE uint4 operator()(int step, int j) const {
    const int i = step * L::tile_columns / 16 + j / 2;
    return L::holds_weights ? held_[i] : shared_[32 * i + threadIdx.x % 32];
  }

 private:
  uint4* shared_;
  uint4 held_[L::holds_weights ? count : 1];
};

/// One step of a block of 16 results. `corner(i)` is the `P::corner` of result i.
template <class P, class Corner>
DEVICE void load_pixels(u32 (&a)[4], const char* patch, int step, Corner corner) {
  using L = typename P::Layer;
  const int lane = threadIdx.x % 32;
  if constexpr (L::thin) {
    const int first = step % P::line_steps * 4;
    const char* from = patch + P::place(step / P::line_steps * L::dilation(0), (first + lane % 4) * L::dilation(1));
    UNROLL for (int half = 0; half < 2; ++half) {
      uint2 pixel{};
      if (first + 4 <= L::size(1) || first + lane % 4 < L::size(1))
        pixel = *reinterpret_cast<const uint2*>(from + corner(8 * half + lane / 4));
      a[half] = pixel.x, a[half + 2] = pixel.y;
    }
  } else {
    const bool whole = 2 * step + 1 < P::pieces;
    const int offset = whole && lane >= 16 ? P::piece_offset(2 * step + 1) : P::piece_offset(2 * step);
    load_fragments(a, shared_address(patch + corner(lane % 16) + offset));
    if (!whole) a[2] = a[3] = 0;
  }
}

/// `corner(block, i)` is the `P::corner` of result i of a block.
template <class P, int Blocks, class Corner>
DEVICE void multiply_blocks(float (&sums)[Blocks][P::Layer::tile_columns / 8][4], const char* patch,
                            const Weights<P>& weights, Corner corner) {
  UNROLL for (int step = 0; step < P::steps; ++step) {
    u32 a[Blocks][4];
    UNROLL for (int block = 0; block < Blocks; ++block)
        load_pixels<P>(a[block], patch, step, [&](int i) { return corner(block, i); });
    UNROLL for (int j = 0; j < P::Layer::tile_columns / 8; j += 2) {
      const uint4 b = weights(step, j);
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
  static constexpr int bytes = Weights<P>::bytes + 2 * P::bytes + LastPatch::bytes;

  DEVICE Supplier(const Params& p, char* memory) : memory_(memory), weights_(p, memory) {
    UNROLL for (int group = 0; group < groups; ++group) {
      if (column(group) < Last::channels) by_column_[group].read(p, 0, column(group), Last::channels);
    }
  }

  DEVICE void request(const Params& p, Index turn, int side) {
    fetch_.start(p, Place::of_turn(p, turn).behind<Last>(p).behind<Lead>(p), input(side));
  }

  DEVICE const char* patch(const Params& p, Index turn, int side) {
    fetch_.complete(input(side));
    if (turn + gridDim.x < Place::tiles(p)) request(p, turn + gridDim.x, side ^ 1);
    const Place place = Place::of_turn(p, turn).behind<Last>(p);
    constexpr int count = ceil_div(pixels, 16 * lead_blocks);
    UNROLL for (int round = 0; round < ceil_div(count, warps); ++round) {
      const u32 batch = round * warps + threadIdx.x / 32;
      if ((round + 1) * warps <= count || batch < count) make(input(side), batch * 16 * lead_blocks);
    }
    __syncthreads();
    if (!place.holds<Last>(p, 0, 0) || !place.holds<Last>(p, LastPatch::height - 1, LastPatch::width - 1))
      pad(p, place);
    return input(2);
  }

 private:
  static DEVICE int column(int group) { return (4 * group + threadIdx.x % 4) * Lead::width; }
  DEVICE char* input(int side) const { return memory_ + Weights<P>::bytes + side * P::bytes; }

  /// Only patches at the edge of the image pay for this.
  DEVICE void pad(const Params& p, Place place) const {
#pragma unroll 1
    for (u32 pixel = threadIdx.x; pixel < pixels; pixel += threads) {
      const int y = pixel / LastPatch::width;
      const int x = pixel % LastPatch::width;
      if (place.holds<Last>(p, y, x)) continue;
      UNROLL for (int i = 0; i < LastPatch::chunks; ++i) {
        *reinterpret_cast<uint4*>(input(2) + LastPatch::place(y, x) + i * LastPatch::plane_bytes) = {
            padding_word, padding_word, padding_word, padding_word};
      }
    }
    __syncthreads();
  }

  DEVICE void make(const char* from, u32 first) const {
    float sums[lead_blocks][Lead::tile_columns / 8][4] = {};
    multiply_blocks<P>(sums, from, weights_, [&](int block, int i) {
      const u32 pixel = min(first + 16 * block + i, u32{pixels - 1});
      return P::corner(pixel / LastPatch::width, pixel % LastPatch::width);
    });
    UNROLL for (int row = 0; row < 2 * lead_blocks; ++row) {
      const u32 pixel = first + 8 * row + threadIdx.x % 32 / 4;
      const int place = !LastPatch::dealt ? pixel * LastPatch::pixel_bytes
                                          : LastPatch::place(pixel / LastPatch::width, pixel % LastPatch::width);
      UNROLL for (int group = 0; group < groups; ++group) {
        constexpr int width = Lead::width;
        float values[width];
        UNROLL for (int i = 0; i < width; ++i) {
          values[i] =
              Lead::epilogue(sums[row / 2][(group * width + i) / 2][row % 2 * 2 + i % 2], by_column_[group], {}, i);
        }
        Pack<Element, width> made = Pack<Element, width>::of(values);
        UNROLL for (u32& word : made.words) asm volatile("" : "+r"(word));
        if (pixel >= pixels || (Last::channels < Lead::tile_columns && column(group) >= Last::channels)) continue;
        char* to = input(2) + place + LastPatch::channel_offset(column(group));
        if constexpr (width == 8) {
          *reinterpret_cast<uint4*>(to) = {made.words[0], made.words[1], made.words[2], made.words[3]};
        } else {
          *reinterpret_cast<uint2*>(to) = {made.words[0], made.words[1]};
        }
      }
    }
  }

  char* memory_;
  Weights<P> weights_;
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

  DEVICE const char* patch(const Params& p, Index turn, int side) {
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
