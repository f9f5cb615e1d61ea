// Each output line is a blend of a few input lines, which is then resampled along its length.
#include <algorithm>

#include "backend/cpu/kernels.h"

namespace kiln::cpu {
namespace {

/// A position in the input, and the weight of the one after it.
struct Sample {
  int64_t position;
  double next;
};
using Samples = std::vector<Sample>;

Samples samples_along(const Problem& problem, size_t axis) {
  const auto& op = std::get<Resize>(problem.op);
  const int64_t step = op.step[axis].evaluate(problem.sizes);
  const int64_t offset = op.offset[axis].evaluate(problem.sizes);
  const int64_t divisor = op.divisor[axis].evaluate(problem.sizes);
  const __int128_t last = static_cast<__int128_t>(problem.operands[0].shape[axis] - 1) * divisor;
  Samples samples;
  for (int64_t at = 0; at < problem.destination.out.shape[axis]; ++at) {
    const __int128_t numerator = std::clamp<__int128_t>(static_cast<__int128_t>(at) * step + offset, 0, last);
    const double fraction = static_cast<double>(numerator % divisor) / static_cast<double>(divisor);
    samples.push_back({static_cast<int64_t>(numerator / divisor), op.linear ? fraction : 0});
  }
  return samples;
}

class Resizing {
 public:
  Resizing(const Problem& problem, const Strided& x, Ints row_axes, int64_t axis, const Simd& simd)
      : simd_(&simd),
        x_(x),
        row_axes_(std::move(row_axes)),
        axis_(axis),
        epilogue_(simd, problem.destination, row_axes_, {axis}) {
    for (size_t at = 0; at < x.shape.size(); ++at) {
      samples_.push_back(samples_along(problem, at));
      const auto blends = [](const Sample& sample) { return sample.next != 0; };
      if (std::ranges::any_of(samples_.back(), blends)) most_lines_ *= 2;
    }
    for (int64_t at = 0; at < columns(); ++at) {
      resamples_ = resamples_ || samples_[axis][at].position != at || samples_[axis][at].next != 0;
    }
  }

  int64_t rows() const { return epilogue_.rows(); }
  int64_t columns() const { return std::ssize(samples_[axis_]); }

  /// T is float or double if anything is blended, and else any type of the elements' size.
  template <class T>
  void run(int64_t first, int64_t end, Workspace& workspace) const {
    const int64_t length = x_.shape[axis_];
    const int64_t height = divide_up(2048, columns());
    auto* lines = workspace.get<const T*>(Workspace::Use::table, most_lines_);
    auto* weights = workspace.get<T>(Workspace::Use::right, most_lines_);
    auto* blended = workspace.get<T>(Workspace::Use::left, length);
    auto* results = workspace.get<T>(Workspace::Use::results, height * columns());
    for (int64_t row = first; row < end; row += height) {
      const int64_t rows = std::min(height, end - row);
      for (int64_t i = 0; i < rows; ++i) {
        const int64_t count = find_lines(row + i, lines, weights);
        T* out = results + i * columns();
        blend(lines, weights, count, resamples_ ? blended : out, resamples_ ? length : columns());
        if (resamples_) resample(blended, out);
      }
      epilogue_.write({results, x_.dtype, columns()}, row, rows, 0, columns(), workspace);
    }
  }

 private:
  template <class T>
  int64_t find_lines(int64_t row, const T** lines, T* weights) const {
    int64_t count = 1;
    lines[0] = static_cast<const T*>(x_.data);
    weights[0] = 1;
    for (size_t i = row_axes_.size(); i-- > 0;) {
      const Samples& samples = samples_[row_axes_[i]];
      const Sample sample = samples[row % std::ssize(samples)];
      const int64_t stride = x_.strides[row_axes_[i]];
      row /= std::ssize(samples);
      for (int64_t line = 0; line < count; ++line) lines[line] += sample.position * stride;
      if (sample.next == 0) continue;
      for (int64_t line = 0; line < count; ++line) {
        lines[count + line] = lines[line] + stride;
        weights[count + line] = static_cast<T>(weights[line] * sample.next);
        weights[line] = static_cast<T>(weights[line] * (1 - sample.next));
      }
      count *= 2;
    }
    return count;
  }

  template <class T>
  void blend(const T* const* lines, const T* weights, int64_t count, T* out, int64_t length) const {
    const int64_t stride = x_.strides[axis_];
    if (count == 1)
      return copy_patch(*simd_, {const_cast<T*>(lines[0]), x_.dtype, 0, stride}, {out, x_.dtype}, 1, length);
    if constexpr (std::is_same_v<T, float>) {
      if (stride == 1) return simd_->blend(lines, weights, count, out, length);
    }
    for (int64_t at = 0; at < length; ++at) {
      T sum = 0;
      for (int64_t line = 0; line < count; ++line) sum += weights[line] * lines[line][at * stride];
      out[at] = sum;
    }
  }

  template <class T>
  void resample(const T* line, T* out) const {
    for (const Sample& sample : samples_[axis_]) {
      const T* at = line + sample.position;
      const auto next = static_cast<T>(sample.next);
      *out++ = sample.next == 0 ? at[0] : static_cast<T>(at[0] * static_cast<T>(1 - sample.next) + at[1] * next);
    }
  }

  const Simd* simd_;
  Strided x_;
  Ints row_axes_;
  int64_t axis_;
  Epilogue epilogue_;
  std::vector<Samples> samples_;
  int64_t most_lines_ = 1;
  bool resamples_ = false;
};

}  // namespace

void plan_resize(const Problem& problem, Passes& passes) {
  const Strided& out = problem.destination.out;
  Strided x = problem.operands[0];
  if (x.shape.empty()) return add_map(x, problem.destination, passes);
  Ints row_axes = in_memory_order(other_axes(out, {}), out);
  const int64_t axis = row_axes.back();
  row_axes.pop_back();
  if (computed_as(x.dtype) != x.dtype) x = floats_along(x, axis, passes);

  const Resizing resizing(problem, x, row_axes, axis, passes.simd());
  passes.add_ranges(resizing.rows(), resizing.columns() + 16,
                    [resizing, dtype = x.dtype](int64_t first, int64_t end, Workspace& workspace) {
                      if (dtype == DType::f32) return resizing.run<float>(first, end, workspace);
                      if (dtype == DType::f64) return resizing.run<double>(first, end, workspace);
                      switch (size_of(dtype)) {
                        case 1: return resizing.run<uint8_t>(first, end, workspace);
                        case 2: return resizing.run<uint16_t>(first, end, workspace);
                        case 4: return resizing.run<uint32_t>(first, end, workspace);
                        default: return resizing.run<uint64_t>(first, end, workspace);
                      }
                    });
}

}  // namespace kiln::cpu
