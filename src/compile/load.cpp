#include "compile/load.h"

#include <algorithm>

#include "compile/specialise.h"
#include "compile/tuner.h"
#include "runtime/plugins.h"

namespace kiln {
namespace {

std::shared_ptr<const runtime::Engine> load_own_graph(const PlanData& plan, const std::shared_ptr<Device>& device,
                                                      const std::optional<std::string>& timing_cache, const Log& log) {
  Target& target = device->target();
  std::string why = plan.tunings.empty() ? "it holds no kernels" : "it was built for ";
  why += join(plan.tunings, " and ", [](const Tuning& each) { return strf("{} {}", each.kind, each.architecture); });
  for (const Tuning& tuning : plan.tunings) {
    if (tuning.kind != target.kind() || tuning.architecture != target.architecture()) continue;
    why = "it was built with another version's kernels";
    if (tuning.revision != target.revision()) continue;
    try {
      auto engine = std::make_shared<const runtime::Engine>(plan, tuning, device, log);
      if (engine->missing_kernels() > 0) {
        log.warning(
            strf("{} of the plan's kernels cannot run here, so others stand in; see `kiln doctor`, or build "
                 "the plan again on this machine",
                 engine->missing_kernels()));
      }
      return engine;
    } catch (const runtime::UnusableTuning& unusable) {
      why = unusable.what();
    }
  }
  log.warning(strf("tuning the plan for {} ({}), since {}; build it again here to save that time", device->id(),
                   device->description(), why));
  TimingCache cache(timing_cache, log);
  const Tuning tuning = tune(*plan.graph, plan.options, target, device.get(), cache, false, log);
  return std::make_shared<const runtime::Engine>(plan, tuning, device, log);
}

}  // namespace

std::shared_ptr<const runtime::Engine> load_engine(const PlanData& plan, const DeviceRequest& request,
                                                   const std::optional<std::string>& timing_cache, const Log& log) {
  DeviceRequest wanted = request;
  const auto for_cpu = [](const Tuning& tuning) { return tuning.kind == "cpu"; };
  if (request.device == "auto" && !plan.tunings.empty() && std::ranges::all_of(plan.tunings, for_cpu)) {
    wanted.device = "cpu";
  }
  const auto device = plan.graph->question ? open_for_tuning(wanted, log) : open_device(wanted, log);
  return load_engine_on(plan, device, timing_cache, log);
}

std::shared_ptr<const runtime::Engine> load_engine_on(const PlanData& plan, const std::shared_ptr<Device>& device,
                                                      const std::optional<std::string>& timing_cache, const Log& log) {
  runtime::expect_plugins(*plan.graph, plan.plugins, *device);
  const auto load_graph = [&] { return load_own_graph(plan, device, timing_cache, log); };
  return plan.graph->question ? load_specialising(plan, device, timing_cache, load_graph, log) : load_graph();
}

}  // namespace kiln
