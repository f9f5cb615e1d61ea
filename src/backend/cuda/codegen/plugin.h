// Plugins that are CUDA source.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "backend/cuda/codegen/module.h"
#include "graph/plugin_use.h"

namespace kiln::cuda {

/// The author's text, and a test that its entry takes what a launch will pass.
std::string plugin_source(const Group& group);

/// What `compile` makes of that source. Its faults are said of the plugin.
Blob plugin_code(const Group& group, const std::function<Blob()>& compile);

std::unique_ptr<Kernel> make_plugin_kernel(const Group& group, std::shared_ptr<const Module> module);

}  // namespace kiln::cuda
