#include "backend/cpu/taps.h"

#include <algorithm>

namespace kiln::cpu {
namespace {

/// How many of 0, step, 2 * step, ... are below the limit, at most `most`.
int64_t steps_below(int64_t limit, int64_t step, int64_t most) {
  return limit <= 0 ? 0 : std::min(step == 1 ? limit : divide_up(limit, step), most);
}

}  // namespace

Ints pixel_axes(const Ints& shape) {
  Ints axes = axis_range(1, std::ssize(shape));
  axes[0] = 0;
  return axes;
}

std::vector<Ints> tap_positions(const Ints& size) {
  std::vector<Ints> positions;
  for (int64_t tap = 0, count = element_count(size); tap < count; ++tap) {
    Ints position(size.size());
    int64_t rest = tap;
    for (size_t axis = size.size(); axis-- > 0; rest /= size[axis]) position[axis] = rest % size[axis];
    positions.push_back(position);
  }
  return positions;
}

int64_t tap_offset(const Strided& weights, const Ints& tap) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < tap.size(); ++axis) offset += tap[axis] * weights.strides[axis + 2];
  return offset;
}

Taps::Taps(Strided input, Ints outputs, Ints steps, std::vector<Ints> shifts, int64_t outside_floats, float outside)
    : input_(std::move(input)),
      outputs_(std::move(outputs)),
      steps_(std::move(steps)),
      shifts_(std::move(shifts)),
      outside_(outside_floats + 1, outside) {}

std::vector<Ints> Taps::shifts_of(const Window& window, const Bindings& sizes) {
  const Ints before = evaluate(window.before, sizes);
  std::vector<Ints> shifts = tap_positions(window.size);
  for (Ints& shift : shifts) {
    for (size_t axis = 0; axis < shift.size(); ++axis) shift[axis] = shift[axis] * window.dilation[axis] - before[axis];
  }
  return shifts;
}

void Taps::fill(int64_t first, int64_t pixels, int64_t channel, const float** table, int64_t table_stride) const {
  const size_t last = outputs_.size() - 1;
  const int64_t step = steps_[last];
  const int64_t stride = input_.strides[last + 2];
  for (int64_t done = 0, run = 0; done < pixels; done += run) {
    std::array<int64_t, most_axes> origin;
    int64_t image = first + done;
    for (size_t axis = last + 1; axis-- > 0;) {
      const int64_t outer = divide(image, outputs_[axis]);
      const int64_t position = image - outer * outputs_[axis];
      if (axis == last) run = std::min(pixels - done, outputs_[last] - position);
      origin[axis] = position * steps_[axis];
      image = outer;
    }

    const float** entries = table + done;
    for (const Ints& shift : shifts_) {
      int64_t offset = image * input_.strides[0] + channel;
      bool inside = true;
      for (size_t axis = 0; axis < last; ++axis) {
        const int64_t at = origin[axis] + shift[axis];
        inside = inside && at >= 0 && at < input_.shape[axis + 2];
        offset += at * input_.strides[axis + 2];
      }
      const int64_t x = origin[last] + shift[last];
      const int64_t begin = inside ? steps_below(-x, step, run) : run;
      const int64_t end = std::max(begin, steps_below(input_.shape[last + 2] - x, step, run));
      const auto* data = static_cast<const float*>(input_.data);
      offset += (x + begin * step) * stride;
      std::fill(entries, entries + begin, outside());
      for (int64_t i = begin; i < end; ++i, offset += step * stride) entries[i] = data + offset;
      std::fill(entries + end, entries + run, outside());
      entries += table_stride;
    }
  }
}

PoolDivisors::PoolDivisors(const Problem& problem) {
  const auto& op = std::get<Pool>(problem.op);
  const Window& window = op.window;
  const bool padded = op.kind == Pool::Kind::mean_with_padding;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t before = window.before[axis].evaluate(problem.sizes);
    const int64_t low = padded ? -before : 0;
    const int64_t high =
        problem.operands[0].shape[axis + 2] + (padded ? window.after[axis].evaluate(problem.sizes) : 0);
    axes_.push_back({problem.destination.out.shape[axis + 2], window.size[axis], window.stride[axis],
                     window.dilation[axis], low + before, high + before});
  }
}

int64_t PoolDivisors::at(int64_t pixel) const {
  int64_t count = 1;
  for (size_t number = axes_.size(); number-- > 0; pixel /= axes_[number].outputs) {
    const Axis& axis = axes_[number];
    const int64_t start = pixel % axis.outputs * axis.stride;
    count *= steps_below(axis.high - start, axis.dilation, axis.size) -
             steps_below(axis.low - start, axis.dilation, axis.size);
  }
  return count;
}

}  // namespace kiln::cpu
