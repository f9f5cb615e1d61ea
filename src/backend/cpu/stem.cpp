// For each piece of an output line, the input lines under the window are copied into the cache with their padding,
// one channel after the other. Neighbouring outputs then read at fixed distances, and need no table of pointers.
#include "backend/cpu/stem.h"

#include <algorithm>

#include "backend/cpu/taps.h"

namespace kiln::cpu {
namespace {

class Stem {
 public:
  Stem(const Problem& problem, const Panels& panels, const float* packed, const Simd& simd)
      : simd_(&simd),
        x_(problem.operands[0]),
        shape_(problem.destination.out.shape),
        window_(std::get<Conv>(problem.op).window),
        before_(evaluate(window_.before, problem.sizes)),
        panels_(panels),
        packed_(packed),
        pieces_(divide_up(shape_[3], std::clamp<int64_t>(8192 / panels.columns, 64, 256))),
        longest_(divide_up(shape_[3], pieces_)),
        pitch_(round_up(reach(longest_), 16)),
        epilogue_(simd, problem.destination, {0, 2, 3}, 1) {
    for (const Ints& tap : tap_positions({window_.size[0], window_.size[1], panels.depth})) {
      offsets_.push_back((tap[0] * panels.depth + tap[2]) * pitch_ + tap[1] * window_.dilation[1]);
    }
  }

  bool fits() const {
    const auto has_kernel = [&](int64_t panel) { return kernel_for(panel, shape_[3] / pieces_) != nullptr; };
    return has_kernel(0) && has_kernel(panels_.count() - 1);
  }

  void add_to(Passes& passes) const {
    passes.add_ranges(shape_[0] * shape_[2] * pieces_, 2 * longest_ * panels_.columns,
                      [*this](int64_t first, int64_t end, Workspace& workspace) {
                        for (int64_t piece = first; piece < end; ++piece)
                          run(piece / pieces_, piece % pieces_, workspace);
                      });
  }

 private:
  int64_t reach(int64_t pixels) const { return (pixels - 1) * window_.stride[1] + window_.span(1); }

  const Simd::Shallow* kernel_for(int64_t panel, int64_t pixels) const {
    return find_shallow(*simd_, panels_.columns_of(panel), window_.stride[1], pixels);
  }

  void copy_lines(int64_t line, int64_t x, int64_t length, float* to) const {
    const int64_t left = x * window_.stride[1] - before_[1];
    const int64_t top = line % shape_[2] * window_.stride[0] - before_[0];
    const Patch image = Patch{x_.data, x_.dtype, x_.strides[1], x_.strides[3]}.moved(line / shape_[2] * x_.strides[0]);
    for (int64_t tap = 0; tap < window_.size[0]; ++tap, to += panels_.depth * pitch_) {
      const int64_t y = top + tap * window_.dilation[0];
      const int64_t begin = y >= 0 && y < x_.shape[2] ? std::clamp<int64_t>(-left, 0, length) : length;
      const int64_t end = std::clamp(x_.shape[3] - left, begin, length);
      if (end - begin < length) std::fill_n(to, panels_.depth * pitch_, 0.F);
      if (begin == end) continue;
      copy_patch(*simd_, image.moved(y * x_.strides[2]).at(0, left + begin), {to + begin, DType::f32, pitch_},
                 panels_.depth, end - begin);
    }
  }

  void run(int64_t line, int64_t piece, Workspace& workspace) const {
    const int64_t x = shape_[3] * piece / pieces_;
    const int64_t pixels = shape_[3] * (piece + 1) / pieces_ - x;
    const int64_t pixel = line * shape_[3] + x;
    auto* lines = workspace.get<float>(Workspace::Use::left, window_.size[0] * panels_.depth * pitch_);
    const Patch spare{workspace.get<float>(Workspace::Use::results, longest_ * panels_.columns), DType::f32,
                      panels_.columns};
    const Patch target = epilogue_.target(pixel, 0, spare);
    copy_lines(line, x, reach(pixels), lines);
    for (int64_t panel = 0; panel < panels_.count(); ++panel) {
      const Finish finish = epilogue_.finish_at(pixel, panel * panels_.width);
      const PanelProduct product{.depth = std::ssize(offsets_),
                                 .panel = packed_ + panels_.start_of(panel),
                                 .columns = panels_.columns_of(panel),
                                 .start = {finish.bias, 0},
                                 .out = static_cast<float*>(target.data) + panel * panels_.width,
                                 .out_stride = target.row_stride,
                                 .finish = finish,
                                 .cold_out = epilogue_.in_place()};
      kernel_for(panel, pixels)->run(product, lines, offsets_.data(), pixels);
    }
    epilogue_.complete(target, pixel, pixels, 0, panels_.columns, workspace);
  }

  const Simd* simd_;
  Strided x_;
  Ints shape_;
  Window window_;
  Ints before_;
  Panels panels_;
  const float* packed_;
  int64_t pieces_, longest_, pitch_;
  FusedEpilogue epilogue_;
  Ints offsets_;  ///< Of each weight's input in the copied lines.
};

}  // namespace

bool try_stem(const Problem& problem, const Panels& panels, const float* packed, Passes& passes) {
  const Stem stem(problem, panels, packed, passes.simd());
  if (stem.fits()) stem.add_to(passes);
  return stem.fits();
}

}  // namespace kiln::cpu
