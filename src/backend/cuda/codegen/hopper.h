// What Hopper's kernels share: tensor maps for the copy engine, and the text of wgmma instructions.
#pragma once

#include "backend/cuda/codegen/writer.h"

namespace kiln::cuda {

/// The view's axes run from the outermost to the one along which it is adjacent. A box's rows are swizzled.
TensorMap tiled_map(const Operand& operand, const Ints& box, const Arguments& arguments);

/// For `pixels` windows of an image at a time, of `depth` channels each. Along a line the windows start at every place
/// from `-before` up to `overhang` past the last pixel.
TensorMap im2col_map(const Operand& image, const Window& window, const Dim& overhang, int64_t pixels, int64_t depth,
                     const Arguments& arguments);

/// `wgmma(sums, a, b, adds)` for 64 x `columns` sums, with descriptors for both operands.
std::string wgmma_function(DType element, int64_t columns);
/// The same with `a` as four registers. A `transposed` b is adjacent along its columns.
std::string wgmma_from_registers(DType element, int64_t columns, bool transposed);

}  // namespace kiln::cuda
