// What the kernels that work on tiles of an image share.
#pragma once

#include "backend/schedule.h"

namespace kiln::cuda {

/// Null unless it has two axes, constant weights and sums that FP32 can take.
inline const Conv* planar_conv(const Group& group) {
  const auto* conv = std::get_if<Conv>(&group.op);
  const bool suits = conv != nullptr && conv->window.rank() == 2 && group.operands[1].constant &&
                     (group.result_dtype() == DType::f32 || group.has_float_sized_sums());
  return suits ? conv : nullptr;
}

inline Dim image_tiles(const Group& group, int64_t height, int64_t width) {
  const Shape& shape = group.output.shape;
  return shape[0] * ceil_div(shape[2], height) * ceil_div(shape[3], width);
}

/// Input pixels behind a tile of the output.
inline int64_t patch_pixels(const Window& window, int64_t height, int64_t width) {
  return ((height - 1) * window.stride[0] + window.span(0)) * ((width - 1) * window.stride[1] + window.span(1));
}

}  // namespace kiln::cuda
