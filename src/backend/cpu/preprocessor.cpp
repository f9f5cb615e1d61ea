#include "backend/cpu/preprocessor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "backend/preprocessor.h"

namespace kiln::cpu {
namespace {

using pixel::Canvas;
using pixel::Frame;

/// Rows that one task handles, and a whole number of vectors for every instruction set.
constexpr int band_rows = 16;

static_assert(std::endian::native == std::endian::little, "a colour's channels are taken to be its first bytes");

/// One channel of a row. `colours` covers the part that the frame does, and is null if that is none.
template <class Bits>
void write_channel(const Canvas& canvas, const Frame& frame, int y, int channel, const int* colours) {
  const int64_t width = canvas.width, step = canvas.column_stride;
  const int64_t first = colours != nullptr ? frame.across.offset : width;
  const int64_t count = colours != nullptr ? frame.across.count : 0;
  const Bits* levels = static_cast<const Bits*>(canvas.levels) + 256 * channel;
  const Bits fill = levels[pixel::channel_of(canvas.fill, channel)];
  const auto* bytes = reinterpret_cast<const uint8_t*>(colours);
  const int64_t byte = frame.reversed ? 2 - channel : channel;
  Bits* to = static_cast<Bits*>(canvas.data) + y * canvas.row_stride + channel * canvas.channel_stride;
  for (int64_t x = 0; x < first; ++x) to[x * step] = fill;
  for (int64_t x = first + count; x < width; ++x) to[x * step] = fill;
#pragma GCC unroll 4
  for (int64_t x = 0; x < count; ++x) to[(first + x) * step] = levels[bytes[4 * x + byte]];
}

/// Calls `work(from, to, read)` on parts of the range up to `end`. Before `inner_end` every pixel that is read has
/// another to its right, so that three bytes can be loaded as four.
template <class Work>
void with_reader(const Frame& given, int start, int inner_end, int end, const Work& work) {
  const Frame frame = given;  // Else the compiler would read it again after every store.
  if (frame.coding == pixel::Coding::colours && start < inner_end) {
    work(start, inner_end, [&](int64_t x, int y) {
      int colour = 0;
      std::memcpy(&colour, frame.pixels + y * frame.pitch + x * frame.pixel_bytes, sizeof colour);
      return colour;
    });
    start = inner_end;
  }
  pixel::with_coding(frame, [&]<class Coded>(Coded) {
    work(start, end, [&](int x, int y) { return pixel::read<Coded::coding>(frame, x, y); });
  });
}

/// The four pixels around each position of a row, as four lines.
[[gnu::flatten]] void read_corners(const Frame& frame, int row, int* corners, int64_t stride) {
  const int upper = frame.down.first(row), lower = frame.down.end(row) - 1, count = frame.across.count;
  const int *firsts = frame.across.table, *ends = firsts + count;
  const auto inner_end = static_cast<int>(std::lower_bound(ends, ends + count, ends[count - 1]) - ends);
  with_reader(frame, 0, inner_end, count, [=](int64_t from, int64_t to, const auto& read) {
    for (int64_t x = from; x < to; ++x) {
      const int left = firsts[x], right = ends[x] - 1;
      corners[x] = read(left, upper);
      corners[stride + x] = read(right, upper);
      corners[2 * stride + x] = read(left, lower);
      corners[3 * stride + x] = read(right, lower);
    }
  });
}

/// Transposes a band, so that blending across is blending whole vectors too.
[[gnu::flatten]] void read_band(const Frame& frame, int top, int rows, int left, int right, int* columns) {
  constexpr int64_t block = 256;  // Stays in the first-level cache.
  with_reader(frame, left, right - 1, right, [=](int64_t from, int64_t to, const auto& read) {
    for (int64_t start = from; start < to; start += block) {
      const int64_t end = std::min(start + block, to);
      for (int y = 0; y < rows; ++y) {
#pragma GCC unroll 4
        for (int64_t x = start; x < end; ++x) columns[(x - left) * band_rows + y] = read(x, top + y);
      }
    }
  });
}

class HostPreprocessor final : public Preprocessor {
 public:
  explicit HostPreprocessor(Machine& machine) : machine_(machine) {}

  bool reaches(const void* /*address*/) const override { return true; }

  void run(Queue& /*queue*/, std::span<const Frame> frames, const Canvas& canvas) override {
    canvas_ = canvas;
    for (const Frame& frame : frames) {
      frame_ = frame;
      stride_ = round_up(frame.across.count, band_rows);
      if (frame.antialiased) {
        const int rows = frame.down.end(frame.down.count - 1) - frame.down.first(0);
        narrowed_ = workspace_.get<int>(Workspace::Use::results, rows * stride_);
        in_bands<&HostPreprocessor::blend_across>(rows);
      }
      in_bands<&HostPreprocessor::write_band>(canvas.height);
      canvas_.data = static_cast<std::byte*>(canvas_.data) + canvas.sample_stride * canvas.element_bytes;
    }
  }

 private:
  template <auto work>
  void in_bands(int rows) {
    const auto task = [this, rows](int64_t band, Workspace& workspace) {
      const auto top = static_cast<int>(band * band_rows);
      (this->*work)(top, std::min(band_rows, rows - top), workspace);
    };
    machine_.pool.run(divide_up(rows, band_rows), task, workspace_);
  }

  void decode(int* colours, int64_t count) const {
    if (frame_.coding == pixel::Coding::nv12 || frame_.grey.middle != 0) {
      machine_.simd.decode_colours(frame_, colours, count);
    }
  }

  void blend_across(int top, int rows, Workspace& workspace) const {
    const pixel::Taps across = frame_.across;
    const int left = across.first(0), right = across.end(across.count - 1);
    int* columns = workspace.get<int>(Workspace::Use::left, int64_t{right - left} * band_rows);
    read_band(frame_, frame_.down.first(0) + top, rows, left, right, columns);
    decode(columns, int64_t{right - left} * band_rows);
    std::array<int, band_rows> column{};
    for (int x = 0; x < across.count; ++x) {
      const int* lines = columns + (across.first(x) - left) * band_rows;
      machine_.simd.blend_colours(across, x, lines, band_rows, column.data(), band_rows);
      for (int y = 0; y < rows; ++y) narrowed_[(top + y) * stride_ + x] = column[y];
    }
  }

  void write_band(int top, int rows, Workspace& workspace) const {
    const pixel::Taps& down = frame_.down;
    int* colours = workspace.get<int>(Workspace::Use::left, 5 * stride_);
    int* corners = colours + stride_;
    for (int y = top; y < top + rows; ++y) {
      const int row = y - down.offset;
      const bool covered = row >= 0 && row < down.count;
      if (covered && frame_.antialiased) {
        const int* lines = narrowed_ + (down.first(row) - down.first(0)) * stride_;
        machine_.simd.blend_colours(down, row, lines, stride_, colours, stride_);
      } else if (covered) {
        read_corners(frame_, row, corners, stride_);
        decode(corners, 4 * stride_);
        machine_.simd.blend_corners(frame_, row, corners, stride_, colours);
      }
      pixel::with_element(canvas_, [&]<class Bits>(Bits) {
        for (int channel = 0; channel < canvas_.channels; ++channel) {
          write_channel<Bits>(canvas_, frame_, y, channel, covered ? colours : nullptr);
        }
      });
    }
  }

  Machine& machine_;
  Workspace workspace_;
  Frame frame_{};
  Canvas canvas_{};
  int64_t stride_ = 0;       ///< Of a line of colours as wide as the resized frame.
  int* narrowed_ = nullptr;  ///< The frame's rows, blended across.
};

}  // namespace

std::unique_ptr<Preprocessor> make_preprocessor(Machine& machine) {
  return std::make_unique<HostPreprocessor>(machine);
}

}  // namespace kiln::cpu
