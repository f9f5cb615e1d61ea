// Convolution and pooling of doubles and integers, one element at a time.
#include <algorithm>
#include <cmath>

#include "backend/cpu/kernels.h"
#include "backend/cpu/scalar.h"
#include "backend/cpu/taps.h"

namespace kiln::cpu {
namespace {

using Index = std::array<int64_t, most_axes>;

class Sliding {
 public:
  Sliding(const Problem& problem, const Window& window)
      : x_(problem.operands[0]),
        window_(window),
        before_(evaluate(window.before, problem.sizes)),
        taps_(tap_positions(window.size)),
        transposed_(std::holds_alternative<ConvTranspose>(problem.op)) {}

  /// Calls `visit(tap, offset)` for each tap that falls inside the input. The offset leaves out the channel.
  template <class Visit>
  void each_tap(const Index& index, const Visit& visit) const {
    for (const Ints& tap : taps_) {
      int64_t offset = index[0] * x_.strides[0];
      bool inside = true;
      for (size_t axis = 0; inside && axis < tap.size(); ++axis) {
        const int64_t shift = tap[axis] * window_.dilation[axis] - before_[axis];
        const int64_t stride = window_.stride[axis];
        const int64_t at = transposed_ ? (index[axis + 2] - shift) / stride : index[axis + 2] * stride + shift;
        inside = at >= 0 && at < x_.shape[axis + 2] && (!transposed_ || at * stride + shift == index[axis + 2]);
        offset += at * x_.strides[axis + 2];
      }
      if (inside) visit(tap, offset);
    }
  }

 private:
  Strided x_;
  Window window_;
  Ints before_;
  std::vector<Ints> taps_;
  bool transposed_;
};

/// `element(index, pixel)` gives one result. Pixels are counted over the batch and space.
template <class T, class Element>
void add_elements(const Problem& problem, DType dtype, Passes& passes, const Element& element) {
  const Ints shape = problem.destination.out.shape;
  const Epilogue epilogue(passes.simd(), problem.destination, pixel_axes(shape), {1});
  passes.add_ranges(epilogue.rows(), 64 * shape[1], [=](int64_t first, int64_t end, Workspace& workspace) {
    T* results = workspace.get<T>(Workspace::Use::results, shape[1]);
    for (int64_t pixel = first; pixel < end; ++pixel) {
      Index index{pixel};
      for (size_t axis = shape.size(); axis-- > 2; index[0] /= shape[axis]) index[axis] = index[0] % shape[axis];
      for (index[1] = 0; index[1] < shape[1]; ++index[1]) results[index[1]] = element(index, pixel);
      epilogue.write({results, dtype}, pixel, 1, 0, shape[1], workspace);
    }
  });
}

void add_convolution(const Problem& problem, const Window& window, int64_t groups, Passes& passes) {
  const Strided& x = problem.operands[0];
  const Strided& w = problem.operands[1];
  const bool transposed = std::holds_alternative<ConvTranspose>(problem.op);
  const int64_t channels = x.shape[1] / groups;
  const int64_t filters = problem.destination.out.shape[1] / groups;
  const Sliding sliding(problem, window);
  add_elements<double>(problem, DType::f64, passes, [=](const Index& index, int64_t /*pixel*/) {
    const int64_t first = index[1] / filters * channels;
    const double* in = static_cast<const double*>(x.data) + first * x.strides[1];
    const double* filter =
        static_cast<const double*>(w.data) +
        (transposed ? first * w.strides[0] + index[1] % filters * w.strides[1] : index[1] * w.strides[0]);
    double sum = 0;
    sliding.each_tap(index, [&](const Ints& tap, int64_t offset) {
      const double* weights = filter + tap_offset(w, tap);
      for (int64_t c = 0; c < channels; ++c) {
        sum += in[offset + c * x.strides[1]] * weights[c * w.strides[transposed ? 0 : 1]];
      }
    });
    return sum;
  });
}

template <class T>
void add_pool(const Problem& problem, const Pool& op, DType wide, Passes& passes) {
  const Strided& x = problem.operands[0];
  const Sliding sliding(problem, op.window);
  const PoolDivisors divisors(problem);
  const Simd* simd = &passes.simd();
  add_elements<T>(problem, wide, passes, [=, max = op.kind == Pool::Kind::max](const Index& index, int64_t pixel) {
    T total = max ? lowest_of<T>(x.dtype) : 0;
    sliding.each_tap(index, [&](const Ints& /*tap*/, int64_t offset) {
      T value = 0;
      copy_patch(*simd, Patch{x.data, x.dtype}.moved(offset + index[1] * x.strides[1]), {&value, wide}, 1, 1);
      if (!max) total += value;
      if (max && (value > total || std::isnan(value))) total = value;
    });
    return max ? total : total / static_cast<T>(divisors.at(pixel));
  });
}

}  // namespace

void plan_wide_window(const Problem& problem, Passes& passes) {
  if (const auto* op = std::get_if<Conv>(&problem.op)) return add_convolution(problem, op->window, op->groups, passes);
  if (const auto* op = std::get_if<ConvTranspose>(&problem.op)) {
    return add_convolution(problem, op->window, op->groups, passes);
  }
  with_wide_type(problem.operands[0].dtype,
                 [&]<class T>(T, DType wide) { add_pool<T>(problem, std::get<Pool>(problem.op), wide, passes); });
}

}  // namespace kiln::cpu
