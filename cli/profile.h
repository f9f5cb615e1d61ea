// Showing times.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "json.h"
#include "runtime/engine.h"

namespace kiln::cli {

/// The value that the given share of them lie below. There must be some.
inline double percentile_of(const std::vector<double>& ascending, double share) {
  const double position = share * static_cast<double>(ascending.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(ascending[below], ascending[std::min(below + 1, ascending.size() - 1)],
                   position - std::floor(position));
}

Json layer_json(const runtime::LayerProfile& layer);
void print_profile(const std::vector<runtime::LayerProfile>& layers);

}  // namespace kiln::cli
