#include "runtime/observed_step.h"

#include <algorithm>

#include "runtime/weights.h"

namespace kiln::runtime {

Tensor ObservedStep::read(const View& view) const {
  const std::vector<const View*> views = group.views();
  Strided from = arguments.view(std::ranges::find(views, &view) - views.begin());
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
  if (holding.views.empty()) return output;
  const Memory buffer = allocate_host(output.bytes().size);
  copy_elements(output.strided(), resolve(holding.views[0], buffer.get(), sizes));
  const Strided seen = resolve(holding.views[1], buffer.get(), sizes);
  Tensor dense(seen.dtype, seen.shape);
  copy_elements(seen, dense.strided());
  return dense;
}

}  // namespace kiln::runtime
