// Puts the bytes of a product's two sides into words.
#pragma once

#include "backend/cpu/gemm.h"

namespace kiln::cpu {

/// See `words_along`. What fills up the last word of a group is left as it is, since its weights are 0.
Strided bytes_as_words(const Strided& view, int64_t axis, int64_t groups, const Panels& panels, Passes& passes);

/// Whether these i8 weights suit `Words::small_quads`.
bool has_small_pairs(const Strided& weights, int64_t axis);

/// See `pack_panel`.
void pack_byte_panel(const Panels& panels, int64_t panel, Patch matrix, std::span<const int64_t> tap_offsets,
                     float* to);

}  // namespace kiln::cpu
