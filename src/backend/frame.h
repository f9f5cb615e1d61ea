// An image as the preprocessing kernels see it, and all of their arithmetic. NVRTC compiles this file too, so it
// includes nothing and keeps to C++17. `Int` is an int on a GPU and a vector of them on a CPU, so both give the same
// bits.
//
// A colour is an int whose three low bytes are the channels, in the order in which the frame has them.
#pragma once

namespace kiln::pixel {

using Byte = unsigned char;

inline constexpr int antialiased_bits = 22;  ///< Of the fraction in Pillow's weights.
inline constexpr int bilinear_bits = 11;     ///< And in OpenCV's.

/// How `count` positions of the input, from `offset` on, are blended from the frame along one axis.
struct Taps {
  const int* table;  ///< Rows of `count`: the first taps and their ends, both rising, then the weights of each tap.
  int offset, count;

  int first(int position) const { return table[position]; }
  int end(int position) const { return table[count + position]; }
  const int* weights(int tap) const { return table + (2LL + tap) * count; }
};

enum class Coding : Byte { colours, grey, palette, nv12 };

/// In 65,536ths, for the bytes of a colour. All are 0 if colours are kept.
struct GreyWeights {
  int low, middle, high;
};

struct Frame {
  const Byte* pixels;
  const Byte* chroma;
  const int* palette;  ///< 256 colours.
  long long pitch, chroma_pitch;
  Taps across, down;
  GreyWeights grey;
  int pixel_bytes;
  Coding coding;
  bool antialiased;  ///< Else a position blends two taps: its first and its last, which may be the same.
  bool reversed;     ///< Whether the input has the channels in the opposite order.
};

/// The input that frames are written to, one for each sample. Strides count elements.
struct Canvas {
  void* data;
  const void* levels;  ///< [channels][256] elements: what each grey level becomes.
  long long sample_stride, channel_stride, row_stride, column_stride;
  int width, height, channels, element_bytes;
  int fill;  ///< The colour where no frame is, in the input's order.
};

/// What one launch on a GPU works on.
struct FrameBatch {
  static constexpr int most_frames = 8, tile = 16;
  Canvas canvas;
  Frame frames[most_frames];
};

/// A colour; or for NV12 the three bytes Y, U and V.
template <Coding coding>
int read(const Frame& frame, int x, int y) {
  const Byte* row = frame.pixels + y * frame.pitch;
  if constexpr (coding == Coding::colours) {
    const Byte* at = row + x * frame.pixel_bytes;
    return static_cast<unsigned short>(at[0] | at[1] << 8) | at[2] << 16;
  } else if constexpr (coding == Coding::grey) {
    return row[x] * 0x010101;
  } else if constexpr (coding == Coding::palette) {
    return frame.palette[row[x]];
  } else {
    const Byte* pair = frame.chroma + (y >> 1) * frame.chroma_pitch + (x & ~1);
    return row[x] | static_cast<unsigned short>(pair[0] | pair[1] << 8) << 8;
  }
}

template <Coding value>
struct Coded {
  static constexpr Coding coding = value;
};

/// Calls `work(Coded<frame.coding>{})`, so that its loops need not branch.
template <class Work>
void with_coding(const Frame& frame, const Work& work) {
  switch (frame.coding) {
    case Coding::colours: return work(Coded<Coding::colours>{});
    case Coding::grey: return work(Coded<Coding::grey>{});
    case Coding::palette: return work(Coded<Coding::palette>{});
    case Coding::nv12: return work(Coded<Coding::nv12>{});
  }
}

template <class Int>
Int channel_of(Int colour, int channel) {
  return (colour >> (8 * channel)) & 255;
}

template <class Int>
Int clamped(Int level) {
  level = level < 0 ? 0 : level;
  return level > 255 ? 255 : level;
}

template <class Int>
Int colour_of(Int low, Int middle, Int high) {
  return clamped(low) | clamped(middle) << 8 | clamped(high) << 16;
}

/// From what `read` gives to what is resized. NV12 is ITU-R BT.601 with Y from 16 to 235, in OpenCV's 20 bits.
template <class Int>
Int decoded(const Frame& frame, Int colour) {
  if (frame.coding == Coding::nv12) {
    const Int y = clamped(channel_of(colour, 0) - 16) * 1220542 + (1 << 19);
    const Int u = channel_of(colour, 1) - 128, v = channel_of(colour, 2) - 128;
    colour = colour_of((y + 1673527 * v) >> 20, (y - 852492 * v - 409993 * u) >> 20, (y + 2116026 * u) >> 20);
  }
  const GreyWeights& grey = frame.grey;
  if (grey.middle == 0) return colour;
  const Int sum = channel_of(colour, 0) * grey.low + channel_of(colour, 1) * grey.middle +
                  channel_of(colour, 2) * grey.high + (1 << 15);
  return (sum >> 16) * 0x010101;
}

/// One pass of Pillow's, which rounds and clamps to 8 bits.
template <class Int>
struct Blend {
  Int low{}, middle{}, high{};

  void add(Int colour, int weight) {
    low += channel_of(colour, 0) * weight;
    middle += channel_of(colour, 1) * weight;
    high += channel_of(colour, 2) * weight;
  }
  static Int rounded(Int sum) { return (sum + (1 << (antialiased_bits - 1))) >> antialiased_bits; }
  Int colour() const { return colour_of(rounded(low), rounded(middle), rounded(high)); }
};

/// OpenCV's bilinear blend, which drops bits where OpenCV does to fit 16-bit lanes. The corners are in reading order.
template <class Int>
Int bilinear(const Int (&corners)[4], Int left, Int right, int upper, int lower) {
  const auto level = [&](int channel) {
    const Int above = (channel_of(corners[0], channel) * left + channel_of(corners[1], channel) * right) >> 4;
    const Int below = (channel_of(corners[2], channel) * left + channel_of(corners[3], channel) * right) >> 4;
    return (((above * upper) >> 16) + ((below * lower) >> 16) + 2) >> 2;
  };
  return level(0) | level(1) << 8 | level(2) << 16;
}

/// Writes one pixel. `Bits` is any type of the elements' size.
template <class Bits>
void write(const Canvas& canvas, long long element, int colour, bool reversed) {
  Bits* to = static_cast<Bits*>(canvas.data) + element;
  const Bits* levels = static_cast<const Bits*>(canvas.levels);
  const int low = channel_of(colour, 0), high = channel_of(colour, 2);
  to[0] = levels[reversed ? high : low];
  if (canvas.channels == 1) return;
  to[canvas.channel_stride] = levels[256 + channel_of(colour, 1)];
  to[2 * canvas.channel_stride] = levels[512 + (reversed ? low : high)];
}

/// Calls `work(Bits{})` with the type for `write`.
template <class Work>
void with_element(const Canvas& canvas, const Work& work) {
  using Half = unsigned short;
  if (canvas.element_bytes == 4) return work(0U);
  if (canvas.element_bytes == 2) return work(Half{});
  if (canvas.element_bytes == 1) return work(Byte{});
  work(0ULL);
}

}  // namespace kiln::pixel
