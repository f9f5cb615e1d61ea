#include <algorithm>

#include "../console.h"
#include "../destinations.h"
#include "../numpy.h"
#include "../profile.h"
#include "../providers.h"
#include "building.h"
#include "core/files.h"
#include "core/paths.h"
#include "results.h"
#include "runtime/dim_ranges.h"

namespace kiln::cli {
namespace trtexec {
namespace {

PlanData stored_plan(const Flags& flags, const Log& log) {
  if (!flags.onnx.empty()) log.warning("--onnx is not used, since --loadEngine is given");
  if (flags.fp16 || flags.bf16 || flags.int8) log.warning("a plan keeps the precision that it was built with");
  return read_plan(map_file(flags.load_engine), flags.load_engine);
}

void export_to(const std::string& path, const Json& json) { write_whole_file(path, json.text() + '\n'); }

/// The size of a raw file settles one open axis. With more, it has the shape that the plan was tuned for.
void add_raw_shapes(const PlanData& plan, const Options& options, ShapeList& shapes) {
  const Bindings usual = runtime::usual_dims(runtime::dim_ranges(*plan.graph, plan.options));
  for (const Port& port : api::inputs_of(*plan.graph)) {
    if (std::ranges::count(port.type.shape, false, &Dim::is_constant) < 2) continue;
    for (const std::string& given : options.input_files) {
      if (!given.starts_with(port.name + '=')) continue;
      const std::string path = given.substr(port.name.size() + 1);
      if (is_plain_file(path) && !looks_like_npy(map_file(path).view()) && !starts_as_a_picture(path))
        shapes.emplace(port.name, evaluate(port.type.shape, usual));
    }
  }
}

void infer(PlanData plan, const Flags& flags, const Log& log) {
  Options options = flags.options;
  options.request.import.shapes = resolved_shapes(flags.shapes, api::inputs_of(*plan.graph), "--shapes");
  add_raw_shapes(plan, flags.options, options.request.import.shapes);
  std::string& device = options.request.settings.device.device;
  if (device == "auto" && flags.load_engine.empty()) device = plan.tunings.at(0).kind;  // The build has said so.
  const Prepared ready = prepare(std::move(plan), options, log);
  runtime::Context& context = *ready.context;
  inform(strf("Selected Device: {} ({})", ready.engine->device().id(), ready.engine->device().description()));

  const std::vector<Query> queries = run_queries(ready, flags.pace);
  print_summary(queries, flags);
  // An untimed build, or a stored plan, has not heeded the limit.
  const size_t limit = flags.options.request.settings.options.scratch_limit;
  if (const size_t scratch = context.memory().scratch; limit > 0 && scratch > limit) {
    log.warning(strf("this run takes {} of scratch, more than the workspace", describe_bytes(scratch)));
  }
  if (!flags.times_file.empty()) export_to(flags.times_file, times_json(queries));
  if (flags.dumps_output) print_tensors(context);
  if (!flags.output_file.empty()) export_to(flags.output_file, tensors_json(context));
  if (!options.profile && flags.profile_file.empty()) return;
  const std::vector<runtime::LayerProfile> layers = context.profile();
  if (options.profile) {
    inform("=== Profile ===");
    print_profile(layers);
  }
  if (!flags.profile_file.empty()) export_to(flags.profile_file, profile_json(layers));
}

void follow(const Flags& flags) {
  const Log log = console_log(flags.verbose ? Severity::debug : Severity::info);
  const std::string& plan_file = flags.options.plan_file;
  for (const std::string& path : {plan_file, flags.output_file, flags.times_file, flags.profile_file}) {
    if (!path.empty()) check_destination(path, flags.options);
  }
  register_providers();
  const Stopwatch clock;
  PlanData plan = flags.load_engine.empty() ? plan_from(flags, log) : stored_plan(flags, log);
  inform(strf("Engine {} in {:.3f} sec.", flags.load_engine.empty() ? "built" : "loaded", clock.seconds()));
  if (!plan_file.empty()) inform(strf("Saved {}: {}", plan_file, describe_bytes(api::save_plan(plan, plan_file))));
  if (flags.infers) api::at_place(flags.options.file, [&] { infer(std::move(plan), flags, log); });
}

}  // namespace
}  // namespace trtexec

void trtexec_command(const std::vector<std::string>& words) {
  const auto banner = [&](std::string_view state) {
    print_line(strf("&&&& {} Kiln.trtexec # kiln trtexec {}", state, join(words, " ")));
    flush_output();
  };
  try {
    const trtexec::Flags flags = trtexec::read_flags(words);
    if (flags.help) return trtexec::print_help();
    banner("RUNNING");
    trtexec::follow(flags);
    banner("PASSED");
  } catch (...) {
    banner("FAILED");
    throw;
  }
}

}  // namespace kiln::cli
