#pragma once

#include <memory>
#include <optional>
#include <string>

#include "compile/build.h"
#include "runtime/engine.h"

namespace kiln {

/// Uses the plan's tuning for the device, or makes one from the portable part and says so. "auto" prefers the kind
/// of device that the plan was built for.
std::shared_ptr<const runtime::Engine> load_engine(const PlanData& plan, const DeviceRequest& request,
                                                   const std::optional<std::string>& timing_cache, const Log& log);
std::shared_ptr<const runtime::Engine> load_engine_on(const PlanData& plan, const std::shared_ptr<Device>& device,
                                                      const std::optional<std::string>& timing_cache, const Log& log);

}  // namespace kiln
