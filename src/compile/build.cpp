#include "compile/build.h"

#include <algorithm>
#include <utility>

#include "backend/devices.h"
#include "compile/numerics.h"
#include "compile/precision.h"
#include "compile/range_file.h"
#include "compile/round_weights.h"
#include "compile/specialise.h"
#include "compile/tuner.h"
#include "core/heap.h"
#include "optimize/simplify.h"

namespace kiln {
namespace {

void check_settings(const BuildSettings& settings) {
  const PlanOptions& options = settings.options;
  if (options.tolerance > 0 && !settings.samples) fail("--tolerance needs samples; give some with --calibrate");
  if (settings.samples && !settings.ranges.empty()) fail("--ranges takes the place of --calibrate; give only one");
  if (!settings.save_ranges.empty()) {
    if (!settings.samples) fail("--save-ranges needs samples; give some with --calibrate");
    check_range_destination(settings.save_ranges);
  }
  if (options.effort < 0 || options.effort > 3) fail("the effort must be from 0 to 3, not {}", options.effort);
  for (const auto& [name, range] : options.dims) {
    if (range.least < 0 || range.least > range.usual || range.usual > range.greatest) {
      fail("dimension \"{}\" needs least <= usual <= greatest, not {}:{}:{}", name, range.least, range.usual,
           range.greatest);
    }
  }
}

}  // namespace

PlanData build_plan(GivenGraph imported, const BuildSettings& settings, const Log& log) {
  const PlanOptions& options = settings.options;
  check_settings(settings);
  const std::shared_ptr<Device> device = open_for_tuning(settings.device, log);
  std::vector<std::unique_ptr<Target>> others;
  for (const std::string& architecture : settings.architectures) others.push_back(cuda_target(architecture));
  if (device->is_host() && options.precision != Precision::fp32 && options.precision != Precision::int8 &&
      !options.simulates_gpu) {
    log.info(strf("precision {} is accepted, but the CPU computes in FP32", name_of(options.precision)));
  }

  std::shared_ptr<Graph> graph = simplify(std::move(imported), log, SIZE_MAX, nullptr, settings.further_rules);
  shield_answer(*graph, options);
  for (const std::string& pattern : pin_nodes(*graph, options.keep_fp32)) {
    if (!graph->question)
      fail("--keep-fp32 \"{}\" matches no node or tensor that a run computes; `*` stands for any text", pattern);
  }
  TimingCache cache(settings.timing_cache, log);
  // A CPU that builds for a GPU is only standing in for it.
  Target& intended = device->is_host() && !others.empty() ? *others[0] : device->target();
  graph = settle_precision(std::move(graph), settings, device, intended, cache, log);
  if (!device->is_host() && stored_as(options.precision) != DType::f32) round_weights(*graph, options);
  release_free_memory();

  PlanData plan{graph, options};
  plan.tunings.push_back(tune(*graph, options, device->target(), device.get(), cache, settings.strict, log));
  for (const std::unique_ptr<Target>& target : others) {
    if (std::ranges::count(plan.tunings, target->architecture(), &Tuning::architecture) > 0) continue;
    plan.tunings.push_back(tune(*graph, options, *target, nullptr, cache, settings.strict, log));
  }
  release_free_memory();
  return plan;
}

}  // namespace kiln
