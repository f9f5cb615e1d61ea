// Fused layers in the user's own names.
#pragma once

#include <string>

#include "graph/graph.h"
#include "json.h"

namespace kiln::cli {

/// "conv1 +2": the first of the user's nodes, and how many more there are.
inline std::string short_name(const Origin& origin) {
  if (origin.empty()) return "(added)";
  return origin.size() == 1 ? origin[0]->name : strf("{} +{}", origin[0]->name, origin.size() - 1);
}

inline Json node_names(const Origin& origin) {
  return Json::list(origin, [](const auto& node) { return node->name; });
}

}  // namespace kiln::cli
