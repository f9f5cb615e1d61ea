// Binds a kernel to memory and sizes.
#pragma once

#include <functional>
#include <memory>

#include "backend/backend.h"

namespace kiln::runtime {

/// The view with its sizes settled, in a buffer that starts at `base`. A null base gives no data.
Strided resolve(const View& view, std::byte* base, const Bindings& sizes);

/// Resolves every view of the group. `base_of` is asked only for those that have memory and that are not packed.
Arguments arguments_for(const Group& group, const Kernel& kernel, const Bindings& sizes,
                        const std::function<std::byte*(const View&)>& base_of);

/// The kernel `repeats` times over.
std::unique_ptr<Program> record_repeats(Queue& queue, const Kernel& kernel, const Arguments& arguments, int repeats);

}  // namespace kiln::runtime
