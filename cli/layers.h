// A plan's fused layers, as `inspect` shows them.
#pragma once

#include <string>
#include <vector>

#include "plan/plan.h"

namespace kiln::cli {

struct FusedLayer {
  Origin origin;
  std::string op;
  Precision precision = Precision::fp32;
  Type output;
  std::vector<std::string> kernels;  ///< The first that suits the sizes runs.
  std::vector<std::string> inputs;   ///< Those of the network that it reads.
  std::vector<size_t> reads;         ///< The earlier layers whose results it reads.
};

/// Empty if another version of Kiln made the tuning, for other groups.
std::vector<FusedLayer> fused_layers(const PlanData& plan, const Tuning& tuning);

}  // namespace kiln::cli
