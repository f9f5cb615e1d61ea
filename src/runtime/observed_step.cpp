#include "runtime/observed_step.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "runtime/arguments.h"
#include "runtime/weights.h"

namespace kiln::runtime {

Strided ObservedStep::resolved(const View& view) const {
  const std::vector<const View*> views = group.views();
  return arguments.view(std::ranges::find(views, &view) - views.begin());
}

Tensor ObservedStep::read(const View& view) const { return fetch(resolved(view)); }

Tensor ObservedStep::read_as_it_lies(const View& view) const {
  Strided from = resolved(view);
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < from.shape.size(); ++axis) axes.emplace_back(from.strides[axis], from.shape[axis]);
  std::ranges::sort(axes, std::greater<>());
  for (size_t axis = 0; axis < axes.size(); ++axis) std::tie(from.strides[axis], from.shape[axis]) = axes[axis];
  return fetch(std::move(from));
}

Tensor ObservedStep::fetch(Strided from) const {
  Tensor dense(from.dtype, from.shape);
  if (dense.count() == 0) return dense;
  ensure(from.data != nullptr, "an observer asked for a tensor that has no memory");
  int64_t least = 0;
  int64_t greatest = 0;
  for (size_t axis = 0; axis < from.shape.size(); ++axis) {
    const int64_t reach = (from.shape[axis] - 1) * from.strides[axis];
    (reach < 0 ? least : greatest) += reach;
  }
  const auto element = static_cast<int64_t>(size_of(from.dtype));
  const size_t bytes = (greatest - least + 1) * element;
  const Memory host = allocate_host(bytes);
  queue.copy(host.get(), static_cast<std::byte*>(from.data) + least * element, bytes);
  queue.wait();
  from.data = host.get() - least * element;
  copy_elements(from, dense.strided());
  return dense;
}

Tensor tensor_of(const Holding& holding, const Tensor& output, const Bindings& sizes) {
  if (holding.step != 0) {
    Tensor reals = tensor_of({{}, holding.views}, output, sizes).converted(DType::f32);
    for (float& value : reals.mutable_values<float>()) value *= holding.step;
    return reals;
  }
  if (holding.views.empty()) return output;
  const Memory buffer = allocate_host(output.bytes().size);
  copy_elements(output.strided(), resolve(holding.views[0], buffer.get(), sizes));
  const Strided seen = resolve(holding.views[1], buffer.get(), sizes);
  Tensor dense(seen.dtype, seen.shape);
  copy_elements(seen, dense.strided());
  return dense;
}

}  // namespace kiln::runtime
