#include <algorithm>
#include <array>

#include "commands.h"
#include "console.h"
#include "json.h"
#include "page.h"
#include "prepare.h"
#include "profile.h"

namespace kiln::cli {
namespace {

using runtime::LayerProfile;

/// A GPU is timed over runs in a row, since one launch alone would also time the gap before it.
constexpr int gpu_runs_per_round = 20;

struct Timing {
  std::vector<double> rounds_ms;  ///< For each run; ascending.
  size_t runs = 0;
  double wall_ms = 0;
  double enqueue_ms = 0;

  double percentile(double share) const { return percentile_of(rounds_ms, share); }
};

double queued_wall_ms(runtime::Context& context, int runs) {
  const Stopwatch clock;
  for (int run = 0; run < runs; ++run) context.enqueue();
  context.wait();
  return 1e3 * clock.seconds() / runs;
}

/// Over so few runs that the queue is never full.
double enqueue_ms(runtime::Context& context) {
  constexpr int runs = 8;
  std::array<double, 9> rounds{};
  for (double& round : rounds) {
    const Stopwatch clock;
    for (int run = 0; run < runs; ++run) context.enqueue();
    round = 1e3 * clock.seconds() / runs;
    context.wait();
  }
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2];
}

Timing time_runs(runtime::Context& context, double seconds) {
  const bool host = context.engine().device().is_host();
  const int runs = host ? 1 : gpu_runs_per_round;
  queued_wall_ms(context, 1);  // The first run lays out memory and records the launches.
  for (const Stopwatch warming; warming.seconds() < 0.1 * seconds;) context.seconds_per_run(runs);

  Timing timing;
  const Stopwatch clock;
  while (timing.rounds_ms.size() < 3 || clock.seconds() < (host ? 0.9 : 0.6) * seconds) {
    timing.rounds_ms.push_back(1e3 * context.seconds_per_run(runs));
  }
  timing.runs = timing.rounds_ms.size() * runs;
  timing.wall_ms = 1e3 * clock.seconds() / static_cast<double>(timing.runs);
  std::ranges::sort(timing.rounds_ms);
  if (!host) {
    const auto queued = static_cast<int>(std::clamp<double>(100 * seconds / timing.wall_ms, runs, 1e4));
    std::array<double, 3> walls{};
    for (double& wall : walls) wall = queued_wall_ms(context, queued);
    std::ranges::sort(walls);
    timing.wall_ms = walls[1];
  }
  timing.enqueue_ms = host ? timing.wall_ms : enqueue_ms(context);
  return timing;
}

}  // namespace

void bench_command(const Options& options, const Log& log) {
  const std::unique_ptr<runtime::Context> context = prepare(options, MissingInputs::random, log).context;
  const Timing timing = api::at_place(options.file, [&] { return time_runs(*context, options.seconds); });
  const runtime::MemoryUse memory = context->memory();
  const size_t memory_bytes = memory.weights + memory.arena + memory.ports;
  std::vector<LayerProfile> layers;
  const bool profiles = options.profile || !options.html_file.empty();
  if (profiles) layers = api::at_place(options.file, [&] { return context->profile(); });
  const Device& device = context->engine().device();

  Json::Members shapes;
  std::vector<std::string> inputs;
  for (const Port& port : context->engine().inputs()) {
    const Ints shape = context->input_shape(shapes.size());
    shapes.emplace_back(port.name, Json::list(shape));
    inputs.push_back(strf("{} {}", port.name, Type{port.type.dtype, to_shape(shape)}.text()));
  }

  Json::Members report{{"device", device.id()},
                       {"hardware", device.description()},
                       {"shapes", Json::object(shapes)},
                       {"runs", timing.runs},
                       {"median_ms", timing.percentile(0.5)},
                       {"p90_ms", timing.percentile(0.9)},
                       {"p99_ms", timing.percentile(0.99)},
                       {"wall_ms", timing.wall_ms},
                       {"enqueue_ms", timing.enqueue_ms},
                       {"runs_per_second", 1e3 / timing.wall_ms},
                       {"memory_bytes", memory_bytes},
                       {"weight_bytes", memory.weights},
                       {"arena_bytes", memory.arena},
                       {"live_peak_bytes", memory.live_peak},
                       {"slice", memory.slice}};
  if (profiles) report.emplace_back("layers", Json::list(layers, layer_json));
  write_page(options, "bench", Json::object(report));
  if (options.json) {
    print_line(Json::object(report).text());
    return;
  }
  print_table(
      {{"device", strf("{} ({})", device.id(), device.description())},
       {"inputs", join(inputs, ", ")},
       {"latency", strf("median {:.3f} ms, p90 {:.3f} ms, p99 {:.3f} ms over {} runs", timing.percentile(0.5),
                        timing.percentile(0.9), timing.percentile(0.99), timing.runs)},
       {"throughput", strf("{:.1f} runs/s ({:.3f} ms each by the host's clock)", 1e3 / timing.wall_ms, timing.wall_ms)},
       {"memory", strf("{}: weights {}, arena {}, inputs and outputs {}", describe_bytes(memory_bytes),
                       describe_bytes(memory.weights), describe_bytes(memory.arena), describe_bytes(memory.ports))}},
      "ll");
  if (options.profile) print_profile(layers);
}

}  // namespace kiln::cli
