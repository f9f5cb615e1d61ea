#include "runtime/arguments.h"

namespace kiln::runtime {

Strided resolve(const View& view, std::byte* base, const Bindings& sizes) {
  const int64_t offset = view.offset.evaluate(sizes) * static_cast<int64_t>(size_of(view.dtype));
  return {base == nullptr ? nullptr : base + offset, view.dtype, evaluate(view.shape, sizes),
          evaluate(view.strides, sizes)};
}

Arguments arguments_for(const Group& group, const Kernel& kernel, const Bindings& sizes,
                        const std::function<std::byte*(const View&)>& base_of) {
  Arguments arguments{.sizes = sizes};
  size_t number = 0;
  for (const View* view : group.views()) {
    Strided resolved =
        resolve(*view, !kernel.packs(number) && group.has_memory(*view) ? base_of(*view) : nullptr, sizes);
    if (number == group.input_count()) {
      arguments.output = std::move(resolved);
    } else {
      (number < group.input_count() ? arguments.inputs : arguments.earlier).push_back(std::move(resolved));
    }
    ++number;
  }
  return arguments;
}

std::unique_ptr<Program> record_repeats(Queue& queue, const Kernel& kernel, const Arguments& arguments, int repeats) {
  std::vector<std::unique_ptr<Launch>> launches(repeats);
  for (auto& launch : launches) launch = kernel.bind(arguments);
  return queue.record(std::move(launches));
}

}  // namespace kiln::runtime
