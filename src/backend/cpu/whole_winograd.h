// Winograd's method for bytes, with no error at all. The filters' transform is scaled until it is whole, by 2 along
// each axis for F(2x2) and by 24 for F(4x4). The points of both sides then fit in 16 bits. Their sums wrap around in
// 32, which does no harm while 4 or 64 times a true sum fits there: the odd factor 9 has an inverse modulo 2³².
#pragma once

#include "backend/cpu/winograd.h"

namespace kiln::cpu {

/// Whether no input of this type can give these i8 filters a sum that is too large.
bool sums_fit(const WinogradVariant& variant, const Strided& filters, DType input);

/// As `pack_filters`.
void pack_whole_filters(const WinogradVariant& variant, const Strided& from, float* to, Passes& passes);

}  // namespace kiln::cpu
