#include "runtime/dim_ranges.h"

#include <algorithm>

#include "core/error.h"
#include "graph/symbols.h"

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

Bindings usual_dims(const std::map<std::string, DimRange>& ranges) {
  Bindings sizes;
  for (const auto& [name, range] : ranges) sizes[name] = range.usual;
  return sizes;
}

}  // namespace kiln::runtime
