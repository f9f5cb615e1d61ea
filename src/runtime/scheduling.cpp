#include "runtime/scheduling.h"

#include <algorithm>

#include "core/error.h"
#include "graph/symbols.h"
#include "optimize/samples_apart.h"
#include "runtime/budget.h"
#include "runtime/dim_ranges.h"

namespace kiln::runtime {

StagedSchedule schedule_for(const Graph& graph, const PlanOptions& options, const std::string& kind) {
  const Precision of_floats = options.precision == Precision::int8 ? Precision::fp16 : options.precision;
  const LowerOptions how{kind == "cpu" && !options.simulates_gpu ? Precision::fp32 : of_floats, options.half_io,
                         options.channels_last_io, options.fuses};
  StagedSchedule whole = lower_in_stages(graph, how);
  if (options.memory_limit == 0) return whole;

  const std::map<std::string, DimRange> ranges = dim_ranges(graph, options);
  Bindings sizes = usual_dims(ranges);
  if (ranges.empty() && estimated_bytes(whole, sizes) <= options.memory_limit / 2) {
    whole.slicing_obstacle = "it was expected to fit";
    return whole;
  }
  const std::string symbol = "?slice";
  const SamplesApart apart = with_batch_of(graph, Dim::symbol(symbol));
  whole.slicing_obstacle = apart.obstacle;
  if (!apart.graph) return whole;

  StagedSchedule sliced = lower_in_stages(*apart.graph, how);
  sliced.inputs = whole.inputs;
  sliced.outputs = whole.outputs;
  sliced.input_checks = whole.input_checks;
  const int64_t fitting = greatest_fitting(apart.batch.bounds().greatest, [&](int64_t slice) {
    sizes[symbol] = slice;
    return estimated_bytes(sliced, sizes) <= options.memory_limit;
  });
  // Where the batch is split anyway, room for faster kernels is worth more than a larger slice.
  const int64_t most = apart.batch.evaluate(sizes) <= fitting ? fitting : fitting * 3 / 4;
  sliced.slicing = {apart.batch, symbol, std::max<int64_t>(most, 1)};
  return sliced;
}

std::string schedule_digest(const Schedule& schedule) {
  std::string chained;  // All the signatures at once would take as much memory as a large schedule itself.
  for (const Group& group : schedule.groups) chained = extended_digest(chained, group.signature());
  return chained;
}

std::string extended_digest(const std::string& former, const std::string& signature) {
  return digest(former + signature);
}

bool is_vendor(const std::string& kernel) { return kernel.starts_with("cudnn") || kernel.starts_with("cublaslt"); }

Bindings sizes_of(const Group& group, const Bindings& sizes) {
  Symbols symbols;
  const auto collect = [&](const Dim& size) { size.collect_symbols(symbols); };
  for_each_size(group.op, collect);
  for (const Group& earlier : group.earlier) for_each_size(earlier.op, collect);
  for (const View* view : group.views()) {
    std::ranges::for_each(view->shape, collect);
    std::ranges::for_each(view->strides, collect);
  }
  Bindings used;
  for (const auto& symbol : symbols) used[symbol.first] = sizes.at(symbol.first);
  return used;
}

}  // namespace kiln::runtime
