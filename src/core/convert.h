#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"

namespace kiln {

/// Converts `count` elements as a Cast does. They may lie at any address, and the steps between them count bytes.
using LineConverter = void (*)(const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step, int64_t count);

LineConverter line_converter(DType from, DType to);

}  // namespace kiln
