// What calibration has found out, as a text file to use again in its place. See docs/int8.md.
#pragma once

#include <string>

#include "core/log.h"
#include "optimize/quantize.h"

namespace kiln {

void save_ranges(const std::string& path, const Graph& graph, const Quantization& how);

/// Sets the nodes' ranges, the limits, and what was kept from bytes or from FP16 for accuracy. Fails unless the file is
/// whole and is for this model.
void load_ranges(const std::string& path, Graph& graph, Quantization& how, const Log& log);

/// Fails if saving there cannot work, or would replace a file of another kind.
void check_range_destination(const std::string& path);

}  // namespace kiln
