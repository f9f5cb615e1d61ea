// Reduce, Softmax and Norm.
#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/cuda/codegen/family.h"
#include "backend/cuda/codegen/writer.h"

namespace kiln::cuda {
namespace {

/// The reduced axes, in the order of the input's memory.
std::optional<Ints> reduced_axes(const Group& group) {
  Ints axes;
  if (const auto* reduce = std::get_if<Reduce>(&group.op)) {
    axes = reduce->axes;
  } else if (const auto* norm = std::get_if<Norm>(&group.op)) {
    axes = norm->axes;
  } else if (const auto* softmax = std::get_if<Softmax>(&group.op)) {
    axes = {softmax->axis};
  } else {
    return std::nullopt;
  }
  return in_memory_order(group.operands[0], axes);
}

Recipe write_lanes(const Group& group, KernelWriter::Scope scope, int64_t team, int64_t width, int64_t kept) {
  const View& input = group.operands[0];
  const Ints columns = reduced_axes(group).value_or(Ints{});
  const Ints rows = without(memory_order(input), columns);
  const int64_t threads = std::max<int64_t>(team, 128);
  const auto* reduce = std::get_if<Reduce>(&group.op);
  KernelWriter out(group, scope);
  if (kept > 0) out.guard(count_along(input, columns), kept * team * width);
  out.constants({{"team", team}, {"width", width}, {"kept", kept}, {"writes_row", reduce == nullptr ? 1 : 0}});
  out.size("rows", count_along(input, rows));
  out.size("columns", count_along(input, columns));
  out.matrix("In", {input, 0, rows, columns});
  out.epilogue(rows, columns);
  const char* file = "reduce";
  if (const auto* norm = std::get_if<Norm>(&group.op)) {
    file = "norm";
    out.constants({{"centred", norm->centred ? 1 : 0}});
    out.real("epsilon", norm->epsilon);
  } else if (const auto* softmax = std::get_if<Softmax>(&group.op)) {
    file = "softmax";
    out.constants({{"logarithm", softmax->logarithm ? 1 : 0}});
  } else if (reduce != nullptr) {
    out.constants({{"kind", static_cast<int64_t>(reduce->kind)}});
  }
  return out.finish(file, ceil_div(count_along(input, rows), threads / team), threads);
}

std::vector<Proposal> propose_teams(const Site& site) {
  const std::optional<Ints> axes = reduced_axes(site.group);
  if (!axes) return {};
  const View& input = site.group.operands[0];
  const int64_t length = site(count_along(input, *axes));
  const int64_t rows = site(product(input.shape)) / std::max<int64_t>(length, 1);
  const int64_t width = load_width(input, *axes);
  const bool adjacent = !axes->empty() && input.strides[axes->back()] == 1;
  std::vector<Proposal> proposals;
  for (int64_t team = 1; team <= 1024; team *= 2) {
    const int64_t turns = divide_up(length, team * width);
    if (team > 1 && team * width >= 2 * length) break;
    // Along adjacent columns a small team wastes most of each line; along others, a large one does.
    const double waste =
        adjacent
            ? std::max(1.0, std::min(64.0, 2.0 * static_cast<double>(length)) / static_cast<double>(2 * team * width))
            : std::min(8.0, static_cast<double>(team));
    const bool keeps = turns * width <= 64 && turns <= 16;
    const double chain = static_cast<double>(turns) * (keeps ? 60 : 500) + (team > 32 ? 200 : 0);
    const double waves = std::ceil(static_cast<double>(rows * team) / (1024.0 * site.chip.multiprocessors));
    proposals.push_back({{{"team", team}, {"width", width}, {"kept", keeps ? turns : 0}},
                         Site::launch_seconds + site.memory_seconds() * waste + waves * chain / Site::clock});
  }
  return likeliest(std::move(proposals), 4);
}

constexpr int64_t across_threads = 256;

/// The kept axis along which the input is adjacent.
std::optional<int64_t> across_axis(const Group& group) {
  const auto* reduce = std::get_if<Reduce>(&group.op);
  if (reduce == nullptr || reduce->kind >= Reduce::Kind::arg_max || group.result_dtype() != DType::f32)
    return std::nullopt;
  const Ints order = memory_order(group.operands[0]);
  if (order.empty() || std::ranges::count(reduce->axes, order.back()) > 0) return std::nullopt;
  return adjacent_run(group.operands[0], {order.back()}) >= 4 ? std::optional(order.back()) : std::nullopt;
}

std::vector<Proposal> propose_across(const Site& site) {
  const std::optional<int64_t> axis = across_axis(site.group);
  if (!axis) return {};
  const View& input = site.group.operands[0];
  const int64_t vectors = site(input.shape[*axis]) / load_width(input, {*axis});
  const int64_t length = site(count_along(input, reduced_axes(site.group).value_or(Ints{})));
  const int64_t rows = site(product(site.group.output.shape)) / std::max<int64_t>(site(input.shape[*axis]), 1);
  std::vector<Proposal> proposals;
  for (int64_t across = 1; across <= 32 && across < 2 * vectors; across *= 2) {
    for (int64_t split = 1; split <= (site.chip.sm >= 90 ? 8 : 1); split *= 2) {
      const int64_t turns = divide_up(length, across_threads / across * split);
      if (split > 1 && turns < 2) break;
      const int64_t blocks = rows * divide_up(vectors, across) * split;
      const auto busy = static_cast<double>(std::min<int64_t>(blocks, site.chip.multiprocessors));
      const double chain = 800.0 * static_cast<double>(divide_up(turns, 8)) + (split > 1 ? 1200 : 500);
      const double streaming = site.memory_seconds() * std::max(1.0, site.chip.multiprocessors / busy / 3) *
                               (across == 1   ? 2
                                : across == 2 ? 1.3
                                              : 1);
      proposals.push_back({{{"across", across}, {"split", split}},
                           Site::launch_seconds + streaming + site.seconds_in_waves(divide_up(blocks, 4), chain)});
    }
  }
  return likeliest(std::move(proposals), 6);
}

Recipe write_across(const Group& group, const Chip& /*chip*/, const Settings& settings) {
  const View& input = group.operands[0];
  const int64_t axis = across_axis(group).value_or(0);
  const Ints reduced = reduced_axes(group).value_or(Ints{});
  const Ints rows = without(without(memory_order(input), reduced), {axis});
  const int64_t width = load_width(input, {axis});
  KernelWriter out(group, KernelWriter::Scope::guarded);
  out.constants({{"kind", static_cast<int64_t>(std::get<Reduce>(group.op).kind)},
                 {"width", width},
                 {"across", settings["across"]},
                 {"split", settings["split"]}});
  out.size("columns", input.shape[axis]);
  out.size("length", count_along(input, reduced));
  out.offset("reduced_offset", input, reduced);
  out.matrix("In", {input, 0, rows, {axis}});
  out.epilogue(rows, {axis});
  const Dim tiles = count_along(input, rows) * ceil_div(input.shape[axis], settings["across"] * width);
  Recipe recipe = out.finish("reduce_across", tiles * settings["split"], across_threads);
  recipe.cluster = settings["split"];
  return recipe;
}

}  // namespace

const Family rows_family{
    "rows", nullptr, [](const Group& group, const Chip&, const Settings&) {
      const Dim length = count_along(group.operands[0], reduced_axes(group).value_or(Ints{}));
      const int64_t team = provably_at_most(length, 16) ? 1 : provably_at_most(length, 1024) ? 32 : 256;
      return write_lanes(group, KernelWriter::Scope::general, team, 1, 0);
    }};

const Family teams_family{"teams", propose_teams, [](const Group& group, const Chip&, const Settings& settings) {
                            return write_lanes(group, KernelWriter::Scope::guarded, settings["team"], settings["width"],
                                               settings["kept"]);
                          }};

const Family across_family{"across", propose_across, write_across};

}  // namespace kiln::cuda
