// Rounding weights to bytes.
#pragma once

#include <vector>

#include "core/tensor.h"

namespace kiln {

struct QuantizedWeights {
  Tensor bytes;
  std::vector<double> steps;  ///< For each filter.
};

/// `weights` are FP32, with the filters first, and then the channels. See `Quantization` for `keeps_pairs_small`.
///
/// Inputs mostly have one sign, and neighbouring pixels are alike, so errors that add up would shift every output. A
/// few weights near the middle therefore round the other way, until the errors of each channel's taps, and of each
/// filter, sum to at most half a step (Guo et al., SQuant, 2022). No weight moves by a whole step.
QuantizedWeights quantized_by_channel(const Tensor& weights, bool keeps_pairs_small);

}  // namespace kiln
