// Builds the variants of a model whose graph has a question; see `runtime/variants.h`.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "plan/kept_model.h"
#include "runtime/engine.h"

namespace kiln {

/// What a plan of `imported` needs in order to go on from its question. It says what that costs.
std::shared_ptr<const KeptModel> keep_model(const Graph& imported, const ModelSource& source,
                                            const ImportOptions& options, const Log& log);

/// Changes the output of a graph with a question so that the options for the caller's tensors leave it as it is.
void shield_answer(Graph& graph, const PlanOptions& options);

/// The engine holds its own copy of the plan's model. `load_first` loads the plan's own graph on the device. It and
/// `log` are used during this call only.
std::shared_ptr<const runtime::Engine> load_specialising(
    const PlanData& plan, const std::shared_ptr<Device>& device, const std::optional<std::string>& timing_cache,
    const std::function<std::shared_ptr<const runtime::Engine>()>& load_first, const Log& log);

}  // namespace kiln
