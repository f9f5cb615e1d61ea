#include "commands.h"
#include "console.h"
#include "destinations.h"
#include "inspect_plan.h"
#include "json.h"

namespace kiln::cli {

void build_command(const Options& options, const Log& log) {
  const Stopwatch clock;
  const ModelSource source = open_source(options.file, options.plan_file);
  if (looks_like_plan(source.bytes.view())) {
    fail("{}: is a plan already; run it with `kiln run`, or build again from the model", options.file);
  }
  check_destination(options.plan_file, options);
  const PlanData plan =
      api::build_network(import_model(source, options.request.import, log), source, options.request, log);
  const size_t size = api::save_plan(plan, options.plan_file);

  const auto target = [](const Tuning& tuning) { return strf("{} {}", tuning.kind, tuning.architecture); };
  if (options.json) {
    print_line(Json::object({{"plan", options.plan_file},
                             {"bytes", size},
                             {"seconds", clock.seconds()},
                             {"pieces", pieces_json(pieces_of(plan))}})
                   .text());
  } else {
    print_line(strf("{}: {} for {}, built in {:.1f} s", options.plan_file, describe_bytes(size),
                    join(plan.tunings, " and ", target), clock.seconds()));
  }
}

}  // namespace kiln::cli
