// The kernels, by family. A `plan_` function is an operator's general kernel. An `offer_` function adds the faster
// candidates that it has for a group, if any.
#pragma once

#include <vector>

#include "backend/cpu/passes.h"

namespace kiln::cpu {

using Offers = std::vector<Offer>;

/// Whether a product's factors fit in `Words`.
inline bool multiplies_words(const Group& group) {
  return group.result_dtype() == DType::f32 || group.multiplies_bytes();
}

// elementwise.cpp
void add_map(const Strided& input, const Destination& destination, Passes& passes);
/// The view itself if it holds floats that are adjacent along the axis, and else a copy that does.
Strided floats_along(const Strided& view, int64_t axis, Passes& passes);
/// The view itself if it has that type, and else a copy that has.
Strided stored_in(DType dtype, const Strided& view, Passes& passes);
void plan_bit_cast(const Problem& problem, Passes& passes);
void plan_iota(const Problem& problem, Passes& passes);
void plan_gather(const Problem& problem, Passes& passes);

// reduce.cpp
/// Reduces `term` of the inputs, which have one shape.
void add_reduce(const Reduce& op, const Expr& term, const std::vector<Strided>& inputs, const Destination& destination,
                Passes& passes);

// normalize.cpp
void add_softmax(const Softmax& op, const Strided& x, const Destination& destination, Passes& passes);
void plan_norm(const Problem& problem, Passes& passes);
void offer_row_normalization(const Group& group, Offers& offers);

// scatter.cpp
void plan_scatter(const Problem& problem, Passes& passes);

// sort.cpp
void plan_sort(const Problem& problem, Passes& passes);

// suppress.cpp
void plan_suppress(const Problem& problem, Passes& passes);

// accumulate.cpp
void plan_accumulate(const Problem& problem, Passes& passes);

// roi_align.cpp
void plan_roi_align(const Problem& problem, Passes& passes);

// resize.cpp
void plan_resize(const Problem& problem, Passes& passes);

// matmul.cpp
void plan_matmul(const Problem& problem, Passes& passes);
void offer_matmul(const Group& group, Machine& machine, Offers& offers);

// attention.cpp
void plan_attention(const Problem& problem, Passes& passes);

// conv.cpp: Conv and ConvTranspose, for bytes and all floating types but f64.
void plan_conv(const Problem& problem, Passes& passes);
void offer_conv(const Group& group, Machine& machine, Offers& offers);

// winograd_offers.cpp
/// After the direct kernels.
void offer_winograd(const Group& group, Machine& machine, Offers& offers);

// depthwise.cpp
/// For bytes and all floating types but f64.
void plan_pool(const Problem& problem, Passes& passes);
void offer_depthwise(const Group& group, Machine& machine, Offers& offers);

// wide_windows.cpp: Conv, ConvTranspose and Pool, for f64 and wider integers.
void plan_wide_window(const Problem& problem, Passes& passes);

}  // namespace kiln::cpu
