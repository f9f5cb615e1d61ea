#include "results.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <functional>
#include <numeric>
#include <ranges>
#include <span>

#include "../answers.h"
#include "../console.h"
#include "../names.h"
#include "../profile.h"

namespace kiln::cli::trtexec {
namespace {

using Measure = std::function<double(const Query&)>;

double total_of(std::span<const Query> queries, const Measure& measure) {
  return std::transform_reduce(queries.begin(), queries.end(), 0.0, std::plus(), measure);
}

double mean_of(std::span<const Query> queries, const Measure& measure) {
  return total_of(queries, measure) / static_cast<double>(queries.size());
}

/// Never with an exponent, which scripts' patterns do not expect.
std::string decimal(double number) { return strf("{:.6f}", number); }

void print_spread(std::string_view title, const std::vector<Query>& queries, const Measure& measure,
                  const std::vector<double>& percentiles) {
  std::vector<double> times(queries.size());
  std::ranges::transform(queries, times.begin(), measure);
  std::ranges::sort(times);
  std::string line =
      strf("{}: min = {} ms, max = {} ms, mean = {} ms, median = {} ms", title, decimal(times.front()),
           decimal(times.back()), decimal(mean_of(queries, measure)), decimal(percentile_of(times, 0.5)));
  for (const double each : percentiles)
    line += strf(", percentile({}%) = {} ms", each, decimal(percentile_of(times, each / 100)));
  inform(line);
}

}  // namespace

void inform(std::string_view line) {
  std::array<char, 32> stamp{};
  const std::time_t now = std::time(nullptr);
  std::strftime(stamp.data(), stamp.size(), "%m/%d/%Y-%H:%M:%S", std::localtime(&now));
  print_line(strf("[{}] [I] {}", stamp.data(), line));
}

void print_summary(const std::vector<Query>& queries, const Flags& flags) {
  constexpr size_t most_averages = 200;
  const auto runs = static_cast<size_t>(flags.runs_in_average);
  inform(strf("Timing trace has {} queries", queries.size()));
  for (size_t line = 0; line < std::min(queries.size() / runs, most_averages); ++line) {
    const std::span<const Query> some = std::span(queries).subspan(line * runs, runs);
    inform(strf("Average on {} runs - GPU latency: {} ms - Host latency: {} ms", runs,
                decimal(mean_of(some, &Query::compute_ms)), decimal(mean_of(some, &Query::latency_ms))));
  }
  const double seconds = (std::ranges::max(queries, {}, &Query::end_ms).end_ms - queries[0].start_ms) / 1e3;
  inform("=== Performance summary ===");
  inform(strf("Throughput: {} qps", decimal(static_cast<double>(queries.size()) / seconds)));
  print_spread("Latency", queries, &Query::latency_ms, flags.percentiles);
  print_spread("H2D Latency", queries, &Query::in_ms, flags.percentiles);
  print_spread("GPU Compute Time", queries, &Query::compute_ms, flags.percentiles);
  print_spread("D2H Latency", queries, &Query::out_ms, flags.percentiles);
  inform(strf("Total Host Walltime: {} s", decimal(seconds)));
  inform(strf("Total GPU Compute Time: {} s", decimal(total_of(queries, &Query::compute_ms) / 1e3)));
}

void print_tensors(runtime::Context& context) {
  inform("Output Tensors:");
  for (size_t index = 0; const Port& port : context.engine().outputs()) {
    const Tensor tensor = context.output(index++);
    inform(strf("{}: ({})", port.name, join(tensor.shape(), "x")));
    inform(join(std::views::iota(int64_t{0}, tensor.count()), " ", [&](int64_t at) {
      return is_floating(tensor.dtype()) ? strf("{:g}", tensor.real_at(at)) : element_json(tensor, at).text();
    }));
  }
}

Json times_json(const std::vector<Query>& queries) {
  return Json::list(queries, [](const Query& query) {
    const double computing = query.start_ms + query.in_ms;
    return Json::object({{"startH2dMs", query.start_ms},
                         {"endH2dMs", computing},
                         {"startComputeMs", computing},
                         {"endComputeMs", computing + query.compute_ms},
                         {"startD2hMs", query.end_ms - query.out_ms},
                         {"endD2hMs", query.end_ms},
                         {"h2dMs", query.in_ms},
                         {"computeMs", query.compute_ms},
                         {"d2hMs", query.out_ms},
                         {"latencyMs", query.latency_ms()}});
  });
}

Json tensors_json(runtime::Context& context) {
  size_t index = 0;
  return Json::list(context.engine().outputs(), [&](const Port& port) {
    const Tensor tensor = context.output(index++);
    const auto element = [&](int64_t at) { return element_json(tensor, at); };
    return Json::object({{"name", port.name},
                         {"dimensions", join(tensor.shape(), "x")},
                         {"values", Json::list(std::views::iota(int64_t{0}, tensor.count()), element)}});
  });
}

Json profile_json(const std::vector<runtime::LayerProfile>& layers) {
  double total = 0;
  for (const auto& layer : layers) total += layer.seconds;
  // A layer has one figure, so it counts as one run.
  std::vector<Json> rows{Json::object({{"count", 1}})};
  for (const auto& layer : layers) {
    const double ms = 1e3 * layer.seconds;
    rows.push_back(Json::object({{"name", short_name(layer.origin)},
                                 {"timeMs", ms},
                                 {"averageMs", ms},
                                 {"medianMs", ms},
                                 {"percentage", 100 * layer.seconds / total}}));
  }
  return Json::list(rows);
}

}  // namespace kiln::cli::trtexec
