// What the kernels for attention share.
#pragma once

#include "backend/cuda/codegen/writer.h"

namespace kiln::cuda {

/// The operands, the sizes and the epilogue.
void write_attention(KernelWriter& out, const Group& group);

/// Whether tensor cores can take its heads, 16 bytes at a time.
bool suits_flash(const Group& group);

}  // namespace kiln::cuda
