// How a node that a plugin runs joins a graph.
#pragma once

#include <optional>
#include <vector>

#include "graph/plugin_use.h"
#include "import/item.h"

namespace kiln {

/// All that follows from the definition alone.
PluginUse use_of(std::shared_ptr<const PluginDefinition> definition);

/// Runs the shape rule of `use.definition` on the use's attributes. A null input is left out. It fills in the use's
/// `usual` sizes, scratch and kernel, and returns the outputs that the rule set.
std::vector<std::optional<Type>> ask_shape_rule(Foresight& foresight, PluginUse& use, const Values& inputs,
                                                size_t output_count);

/// Adds the node with the `outputs` that the use has, and a Result for each. It settles `gaps` and `in_stage`, and
/// takes 1 for `usual` sizes that are missing.
Values add_plugin(Foresight& foresight, PluginUse use, const Values& inputs);

/// The place in `use.usual` at which those of an output start.
size_t first_usual_size(const PluginUse& use, int64_t output);

/// Both steps. Empty if the rule set no output, and so leaves the node to the built-in operator.
Values import_plugin(Foresight& foresight, PluginUse use, const Values& inputs, size_t output_count);

}  // namespace kiln
