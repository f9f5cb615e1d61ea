#include "backend/cpu/preprocessor.h"

#include <algorithm>
#include <array>

#include "backend/preprocessor.h"

namespace kiln::cpu {
namespace {

using pixel::Canvas;
using pixel::Frame;

/// Rows that one task handles, and a whole number of vectors for every instruction set.
constexpr int band_rows = 16;

// Frames and canvases go by value, so that the compiler need not read them again after every store.
// NOLINTBEGIN(performance-unnecessary-value-param)

/// `colours` covers the part of the row that the frame does, and is null if that is none.
void write_canvas_row(const Canvas canvas, const Frame& frame, int y, const int* colours) {
  const int first = colours != nullptr ? frame.across.offset : canvas.width;
  const int end = colours != nullptr ? first + frame.across.count : canvas.width;
  const bool reversed = frame.reversed;
  pixel::with_element(canvas, [&]<class Bits>(Bits) {
    const auto put = [&](int x, int colour, bool reverse) {
      pixel::write<Bits>(canvas, y * canvas.row_stride + x * canvas.column_stride, colour, reverse);
    };
    for (int x = 0; x < first; ++x) put(x, canvas.fill, false);
    for (int x = first; x < end && reversed; ++x) put(x, colours[x - first], true);
    for (int x = first; x < end && !reversed; ++x) put(x, colours[x - first], false);
    for (int x = end; x < canvas.width; ++x) put(x, canvas.fill, false);
  });
}

/// The four pixels around each position of a row, as four lines.
template <pixel::Coding coding>
void read_corners(const Frame frame, int row, int* corners, int64_t stride) {
  const int upper = frame.down.first(row), lower = frame.down.end(row) - 1;
  for (int x = 0; x < frame.across.count; ++x) {
    const int left = frame.across.first(x), right = frame.across.end(x) - 1;
    corners[x] = pixel::read<coding>(frame, left, upper);
    corners[stride + x] = pixel::read<coding>(frame, right, upper);
    corners[2 * stride + x] = pixel::read<coding>(frame, left, lower);
    corners[3 * stride + x] = pixel::read<coding>(frame, right, lower);
  }
}

/// Transposes a band, so that blending across is blending whole vectors too.
template <pixel::Coding coding>
void read_band(const Frame frame, int top, int rows, int left, int right, int* columns) {
  constexpr int block = 128;  // Stays in the first-level cache.
  for (int start = left; start < right; start += block) {
    const int end = std::min(start + block, right);
    for (int y = 0; y < rows; ++y) {
      for (int x = start; x < end; ++x) columns[(x - left) * band_rows + y] = pixel::read<coding>(frame, x, top + y);
    }
  }
}

// NOLINTEND(performance-unnecessary-value-param)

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
    pixel::with_coding(frame_, [&]<class Coded>(Coded) {
      read_band<Coded::coding>(frame_, frame_.down.first(0) + top, rows, left, right, columns);
    });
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
        pixel::with_coding(frame_,
                           [&]<class Coded>(Coded) { read_corners<Coded::coding>(frame_, row, corners, stride_); });
        decode(corners, 4 * stride_);
        machine_.simd.blend_corners(frame_, row, corners, stride_, colours);
      }
      write_canvas_row(canvas_, frame_, y, covered ? colours : nullptr);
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
