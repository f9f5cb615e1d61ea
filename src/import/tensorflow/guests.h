// Nodes that a plugin or TensorFlow itself runs.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "import/tensorflow/walk.h"
#include "plugin/registry.h"

namespace kiln::tensorflow {

/// By the body's nodes or among its results. A node does not say how many outputs it has, so there is at least 0.
std::set<int> ports_read(const NodeList& body, const NodeDef& node, const std::vector<Edge>& results);

/// None if the plugin leaves the node to the built-in operator.
Wires plugin_wires(Foresight& foresight, Workspace& workspace,
                   const std::shared_ptr<const PluginDefinition>& definition, const NodeDef& node, const Wires& inputs,
                   size_t output_count);

/// Whether the node means anything apart from the graph around it.
bool can_hand_over(const NodeDef& node);
Wires provider_wires(Foresight& foresight, Fallback& fallback, const NodeDef& node, const Wires& inputs,
                     const std::set<int>& ports, const std::string& refusal);

}  // namespace kiln::tensorflow
