#include "backend/cpu/passes.h"

#include <algorithm>

namespace kiln::cpu {

Strided Passes::scratch(DType dtype, const Ints& shape, const Ints& order) {
  Strided view{scratch_ + used_, dtype, shape, Ints(shape.size())};
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    const size_t axis = order.empty() ? i : order[i];
    view.strides[axis] = stride;
    stride *= shape[axis];
  }
  used_ += round_up(element_count({stride, static_cast<int64_t>(size_of(dtype))}), 64);
  return view;
}

void Passes::add(int64_t tasks, Task task) {
  if (tasks > 0) passes_.push_back({tasks, std::move(task)});
}

void Passes::add_ranges(int64_t items, int64_t weight, Range range) {
  constexpr int64_t least_weight = 8192;
  const int64_t worthwhile = items / divide_up(least_weight, std::max<int64_t>(weight, 1));
  const int64_t tasks = std::min(items, std::clamp<int64_t>(worthwhile, 1, 16 * threads()));
  add(tasks, [=, range = std::move(range)](int64_t task, Workspace& workspace) {
    range(items * task / tasks, items * (task + 1) / tasks, workspace);
  });
}

void Passes::run(Workspace& workspace) const {
  for (const Pass& pass : passes_) machine_.pool.run(pass.tasks, pass.task, workspace);
}

const float* pack_constant(Machine& machine, Weights& weights, const View& view, const std::string& format,
                           int64_t floats, const std::function<void(const Strided&, float*, Passes&)>& pack) {
  const auto fill = [&](std::byte* to) {
    Passes passes(machine, nullptr);
    pack(weights.host(view), reinterpret_cast<float*>(to), passes);
    Workspace workspace;
    passes.run(workspace);
  };
  return reinterpret_cast<const float*>(
      weights.packed(view, strf("{} {}", machine.simd.name, format), floats * sizeof(float), fill));
}

}  // namespace kiln::cpu
