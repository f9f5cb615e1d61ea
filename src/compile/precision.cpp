#include "compile/precision.h"

#include <algorithm>

#include "compile/int8.h"
#include "compile/int8_choices.h"
#include "compile/numerics.h"
#include "compile/range_file.h"
#include "core/heap.h"
#include "runtime/plugins.h"

namespace kiln {
namespace {

void check_variety(const Graph& graph, const Calibrator& calibrator, const Log& log) {
  size_t rows = 0;
  bool any_varies = false;
  for (const auto& [name, variety] : calibrator.varieties()) {
    if (variety.is_empty()) continue;
    if (!variety.has_finite_value())
      fail("input \"{}\" is NaN or infinite all through the samples; calibrate with real inputs", name);
    if (variety.has_nan()) log.warning(strf("input \"{}\" has NaN in the samples, which INT8 turns into 0", name));
    rows = std::max(rows, variety.different_rows());
    any_varies = any_varies || !variety.is_constant();
  }
  if (!any_varies)
    fail("every sample is constant, and so tells nothing of the ranges that INT8 needs; calibrate with real inputs");
  // Masks and the like may well be constant.
  for (const Value input : graph.inputs()) {
    const auto found = calibrator.varieties().find(input.as<Input>()->tensor);
    if (found != calibrator.varieties().end() && found->second.is_constant() && is_floating(input.dtype()))
      log.warning(strf("input \"{}\" is constant in the samples, so other values of it may saturate", found->first));
  }
  if (rows < Variety::enough_rows) {
    log.warning(strf("{} too few for INT8: other inputs may saturate; calibrate with 100 or more",
                     rows == 1 ? "1 different sample is" : strf("{} different samples are", rows)));
  }
}

void calibrate(const std::shared_ptr<Graph>& graph, const BuildSettings& settings,
               const std::shared_ptr<Device>& device, const std::vector<Node*>& counted, Quantization& how,
               const Log& log) {
  const PlanOptions& options = settings.options;
  const bool int8 = options.precision == Precision::int8;
  runtime::expect_plugins(*graph, {}, *device);
  Calibrator calibrator(graph, options, *settings.samples, device, counted, log);
  log.info(strf("calibrated on {} batch{}", calibrator.usable_samples(), calibrator.usable_samples() == 1 ? "" : "es"));
  if (int8) check_variety(*graph, calibrator, log);
  if (stored_as(options.precision) == DType::f16) keep_outside_half_range(*graph);
  double error = options.tolerance > 0 ? keep_until_tolerance(graph, options.tolerance, calibrator, log) : 0;
  if (int8) choose_limits(*graph, calibrator, options.tolerance > 0, how, log);
  if (options.tolerance == 0) return;
  if (int8) error = drop_until_tolerance(*graph, how, options.tolerance, calibrator, log);
  log.info(strf("on the samples, the outputs are within {:.2g} of those in FP32", error));
}

void report_bytes(const Graph& graph, const PlanOptions& options, const Log& log) {
  const std::vector<Int8Choice> choices = int8_choices(graph, options);
  double all = 0;
  double in_bytes = 0;
  for (const Int8Choice& each : choices) {
    all += each.multiply_adds;
    in_bytes += each.in_bytes ? each.multiply_adds : 0;
  }
  const auto count = std::ranges::count(choices, true, &Int8Choice::in_bytes);
  log.say(
      count == 0 ? Severity::warning : Severity::info,
      strf("{} of {} products run in INT8, with {:.0f}% of their multiply-adds; `kiln inspect` says why others do not",
           count, choices.size(), all > 0 ? 100 * in_bytes / all : 0));
}

}  // namespace

std::shared_ptr<Graph> settle_precision(std::shared_ptr<Graph> graph, const BuildSettings& settings,
                                        const std::shared_ptr<Device>& device, Target& target, TimingCache& cache,
                                        const Log& log) {
  const PlanOptions& options = settings.options;
  const bool int8 = options.precision == Precision::int8;
  if (!settings.samples && settings.ranges.empty()) {
    // A model that is quantised already needs nothing.
    if (!int8 || !int8_choices(*graph, options).empty()) return graph;
    fail("--precision int8 needs samples; give some with --calibrate, or saved ranges with --ranges");
  }
  if (graph->question) fail("it cannot be calibrated, since {}; fix that with --set or --shape", graph->question->why);

  const std::vector<Node*> counted = int8 ? choose_suitable_products(*graph) : std::vector<Node*>();
  Quantization how{.narrows_addends = target.kind() != "cpu", .keeps_pairs_small = target.prefers_small_pairs()};
  if (settings.samples) {
    calibrate(graph, settings, device, counted, how, log);
    release_free_memory();
  } else {
    load_ranges(settings.ranges, *graph, how, log);
    if (!counted.empty() && std::ranges::max(how.limits) == 0) {
      fail("{}: has no limits for INT8; save it again from a build with --precision int8", settings.ranges);
    }
    if (stored_as(options.precision) == DType::f16) keep_outside_half_range(*graph);
    drop_unmeasured_products(*graph, how);
  }
  if (!settings.save_ranges.empty()) save_ranges(settings.save_ranges, *graph, how);
  report_kept_nodes(*graph, log);
  if (!int8) return graph;

  Device* const timer = &target == &device->target() ? device.get() : nullptr;
  drop_slower_products(
      *graph, how,
      [&](const Graph& form) { return time_layers(form, options, target, timer, cache, settings.strict, log); }, log);
  graph = quantize(*graph, how);
  report_bytes(*graph, options, log);
  return graph;
}

}  // namespace kiln
