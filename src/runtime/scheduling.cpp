#include "runtime/scheduling.h"

#include <algorithm>

#include "core/error.h"
#include "graph/symbols.h"
#include "optimize/samples_apart.h"
#include "runtime/budget.h"

namespace kiln::runtime {
namespace {

constexpr int64_t usual_image_side = 224;
constexpr int64_t usual_length = 128;
constexpr int64_t search_distance = 4096;

/// Ignores the checks on symbols that have no size yet.
bool passes(const Graph& graph, const Bindings& sizes) {
  // Sizes shrink along a network, so the last checks are the first to fail.
  return std::all_of(graph.checks.rbegin(), graph.checks.rend(),
                     [&](const Check& check) { return !is_decided(check, sizes) || is_met(check, sizes); });
}

/// Adds the symbols to `sizes`, all moved by the same least distance from `wanted` that passes.
bool settle(const Graph& graph, const std::map<std::string, DimRange>& ranges, const Bindings& wanted,
            Bindings& sizes) {
  for (int64_t attempt = 1; attempt < 2 * search_distance; ++attempt) {
    const int64_t move = attempt % 2 == 0 ? attempt / 2 : -(attempt / 2);
    for (const auto& [name, size] : wanted) {
      sizes[name] = std::clamp(size + move, ranges.at(name).least, ranges.at(name).greatest);
    }
    if (passes(graph, sizes)) return true;
  }
  return false;
}

}  // namespace

StagedSchedule schedule_for(const Graph& graph, const PlanOptions& options, const std::string& kind) {
  const Precision of_floats = options.precision == Precision::int8 ? Precision::fp16 : options.precision;
  const LowerOptions how{kind == "cpu" && !options.simulates_gpu ? Precision::fp32 : of_floats, options.half_io,
                         options.channels_last_io, options.fuses};
  StagedSchedule whole = lower_in_stages(graph, how);
  if (options.memory_limit == 0) return whole;

  Bindings sizes;
  const std::map<std::string, DimRange> ranges = dim_ranges(graph, options);
  for (const auto& [name, range] : ranges) sizes[name] = range.usual;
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

std::map<std::string, DimRange> dim_ranges(const Graph& graph, const PlanOptions& options) {
  std::map<std::string, DimRange> ranges;
  Bindings wanted;
  for (const Value input : graph.inputs()) {
    for (int axis = 0; axis < input.rank(); ++axis) {
      Symbols symbols;
      input.dim(axis).collect_symbols(symbols);
      for (const auto& [name, bounds] : symbols) {
        DimRange range{bounds.least, input.rank() == 4 ? usual_image_side : usual_length, bounds.greatest};
        if (axis == 0) range.usual = 1;
        if (const auto given = options.dims.find(name); given != options.dims.end()) {
          range = {std::max(bounds.least, given->second.least), given->second.usual,
                   std::min(bounds.greatest, given->second.greatest)};
        }
        if (range.least > range.greatest) fail("the range given for dimension \"{}\" holds no size it can have", name);
        range.usual = std::clamp(range.usual, range.least, range.greatest);
        ranges.try_emplace(name, range);
        wanted.try_emplace(name, range.usual);
      }
    }
  }
  for (const auto& [name, size] : nearest_valid_sizes(graph, ranges, wanted).value_or(wanted))
    ranges[name].usual = size;
  return ranges;
}

std::optional<Bindings> nearest_valid_sizes(const Graph& graph, const std::map<std::string, DimRange>& ranges,
                                            const Bindings& wanted) {
  Bindings sizes;
  if (std::ranges::all_of(wanted, [&](const auto& one) { return settle(graph, ranges, {one}, sizes); })) return sizes;
  // A check such as height * width = 196 yields only if the sizes move together.
  if (settle(graph, ranges, wanted, sizes)) return sizes;
  return std::nullopt;
}

}  // namespace kiln::runtime
