// Chooses the products that an INT8 build gives bytes, and their ranges. Each step marks `Numerics::int8`.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "compile/calibrator.h"
#include "compile/tuner.h"
#include "optimize/quantize.h"

namespace kiln {

/// Chooses all that could take bytes, and returns the nodes that then need histograms.
std::vector<Node*> choose_suitable_products(Graph& graph);

/// Gives up the products whose inputs have no limit.
void drop_unmeasured_products(Graph& graph, const Quantization& how);

/// Sets the limits by the method that leaves the outputs nearest to FP32's, and gives up the products that bytes harm.
void choose_limits(Graph& graph, Calibrator& calibrator, bool has_tolerance, Quantization& how, const Log& log);

/// Gives up the most sensitive products until the outputs meet the tolerance, and returns their error.
double drop_until_tolerance(Graph& graph, const Quantization& how, double tolerance, Calibrator& calibrator,
                            const Log& log);

/// Gives up the products that are slower in bytes, if the whole is faster for that.
void drop_slower_products(Graph& graph, const Quantization& how, const std::function<LayerTimes(const Graph&)>& time,
                          const Log& log);

}  // namespace kiln
