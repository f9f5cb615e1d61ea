#include "queries.h"

#include <algorithm>
#include <future>

#include "../console.h"

namespace kiln::cli::trtexec {
namespace {

Query run_query(runtime::Context& context, const Prepared& ready, bool transfers, const Stopwatch& clock) {
  Query query{.start_ms = 1e3 * clock.seconds()};
  if (transfers) {
    ready.set_inputs(context);
    context.wait();
    query.in_ms = 1e3 * clock.seconds() - query.start_ms;
  }
  query.compute_ms = 1e3 * context.seconds_per_run(1);
  if (transfers) {
    const Stopwatch reading;
    for (size_t output = 0; output < ready.engine->outputs().size(); ++output) context.output(output);
    query.out_ms = 1e3 * reading.seconds();
  }
  query.end_ms = 1e3 * clock.seconds();
  return query;
}

std::vector<Query> run_stream(runtime::Context& context, const Prepared& ready, const Pace& pace,
                              const Stopwatch& clock) {
  while (1e3 * clock.seconds() < pace.warm_up_ms) run_query(context, ready, pace.transfers, clock);
  std::vector<Query> queries;
  const Stopwatch measuring;
  while (queries.empty() || std::ssize(queries) < pace.iterations || measuring.seconds() < pace.seconds) {
    queries.push_back(run_query(context, ready, pace.transfers, clock));
  }
  return queries;
}

}  // namespace

std::vector<Query> run_queries(const Prepared& ready, const Pace& pace) {
  std::vector<std::unique_ptr<runtime::Context>> further;
  while (std::ssize(further) + 1 < pace.streams) {
    ready.set_inputs(*further.emplace_back(std::make_unique<runtime::Context>(ready.engine)));
    further.back()->seconds_per_run(1);  // The first run lays out memory and records the launches.
  }
  ready.context->seconds_per_run(1);

  const Stopwatch clock;
  std::vector<std::future<std::vector<Query>>> streams;
  for (const auto& context : further) {
    streams.push_back(std::async(std::launch::async, [&] { return run_stream(*context, ready, pace, clock); }));
  }
  std::vector<Query> queries = run_stream(*ready.context, ready, pace, clock);
  for (auto& stream : streams) std::ranges::copy(stream.get(), std::back_inserter(queries));
  std::ranges::sort(queries, {}, &Query::start_ms);
  return queries;
}

}  // namespace kiln::cli::trtexec
