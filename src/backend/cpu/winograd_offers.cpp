// Which forms of Winograd's method may suit a convolution, and what each is likely to cost.
#include <algorithm>

#include "backend/cpu/kernels.h"
#include "backend/cpu/whole_winograd.h"

namespace kiln::cpu {
namespace {

int64_t tile_count(const Group& group, const WinogradVariant& variant, const Bindings& sizes) {
  const Ints shape = evaluate(group.output.shape, sizes);
  const Ints& dilation = std::get<Conv>(group.op).window.dilation;
  const int64_t size = variant.transforms.size;
  return shape[0] * std::ssize(tile_starts(shape[2], size, dilation[0])) *
         std::ssize(tile_starts(shape[3], size, dilation[1]));
}

int64_t estimate_scratch(const Group& group, const WinogradVariant& variant, const Machine& machine,
                         const Bindings& sizes) {
  const int64_t tiles = tile_count(group, variant, sizes);
  if (!variant.shares_input(tiles, machine.pool.threads())) return 0;
  return tiles * variant.panels.taps * variant.panels.depth * int64_t{sizeof(float)};
}

double estimate_cycles(const Group& group, const WinogradVariant& variant, const Machine& machine,
                       const Bindings& sizes) {
  const Panels& panels = variant.panels;
  const int64_t tiles = tile_count(group, variant, sizes);
  if (tiles == 0) return 0;
  const int64_t blocks = divide_up(tiles, variant.most_tiles);
  const int64_t rows = divide_up(tiles, blocks);
  Panels point = panels;
  point.taps = 1;
  // Making a vector of the filters' points is bound by the second-level cache.
  const int64_t making = variant.live ? point.floats() * 5 / 16 : 0;
  const double products = static_cast<double>(blocks * panels.taps) *
                          (product_cycles(machine.simd, point, rows) + static_cast<double>(making));

  // What does not stay in the cache arrives at a few bytes a cycle.
  const auto bytes = [](int64_t floats) { return 4 * static_cast<double>(floats); };
  const double weights = bytes(variant.stored_floats());
  const double inputs = bytes(panels.taps * rows * panels.depth);
  const double sums = bytes(panels.taps * rows * panels.width);
  const auto cache = static_cast<double>(machine.cache_bytes);
  const double spilled = std::clamp((inputs + sums + std::min(weights, cache / 2)) / cache - 0.75, 0.0, 1.0);
  const double streamed = weights / memory_bytes_per_cycle +
                          static_cast<double>(blocks - 1) * (weights > cache / 2 ? weights / 5 : 0) +
                          spilled * inputs * static_cast<double>(blocks * panels.count()) / 5;
  const auto vectors = static_cast<double>(
      tiles * panels.taps * (divide_up(panels.depth, panels.lanes) + divide_up(panels.columns, panels.lanes)));
  const double transforms = vectors * (4 + spilled * static_cast<double>(panels.lanes) / 2);
  return std::max(products, streamed) + std::min(products, streamed) / 4 + transforms;
}

Offer offer_of(const Group& group, const WinogradVariant& variant, Machine& machine) {
  const Panels& panels = variant.panels;
  const std::string format =
      strf("winograd{}_{}x{}{}", variant.transforms.size, machine.simd.tile_rows[panels.width / panels.lanes],
           panels.width, variant.live ? "_live" : "");
  const auto load = [=, &machine, &group](Weights& store) -> Planner {
    const auto pack = [&](const Strided& from, float* to, Passes& passes) {
      (group.multiplies_bytes() ? pack_whole_filters : pack_filters)(variant, from, to, passes);
    };
    const float* packed = pack_constant(machine, store, group.operands[1], format, variant.stored_floats(), pack);
    return [=](const Problem& problem, Passes& passes) { add_winograd(problem, variant, packed, passes); };
  };
  return {.name = strf("{}_by{}", format, variant.most_tiles),
          .cycles = [=, &group,
                     &machine](const Bindings& sizes) { return estimate_cycles(group, variant, machine, sizes); },
          .load = load,
          .packs_operand_1 = true,
          .error_growth = static_cast<double>(int64_t{1} << variant.transforms.size),
          .grown_bytes = variant.live ? 0 : variant.stored_floats() * int64_t{sizeof(float)},
          .scratch_bytes = [=, &group, &machine](
                               const Bindings& sizes) { return estimate_scratch(group, variant, machine, sizes); }};
}

/// Only the weights themselves tell whether it is exact. Where it is not, the direct kernel runs under its name.
void offer_for_bytes(const Group& group, Machine& machine, Offers& offers) {
  const Simd& simd = machine.simd;
  const Ints shape = evaluate(group.operands[1].shape);
  const auto load_direct = offers.at(0).load;
  for (const Simd::Winograd& transforms : simd.whole_winograd) {
    const int64_t side = transforms.size + 2;
    const int64_t vectors = panel_vectors(simd, shape[0], Words::pairs)[0];
    for (const int64_t most_tiles : {26, 52, 120}) {
      const WinogradVariant variant{
          transforms, Panels::of(simd, {Words::pairs}, vectors, side * side, shape[1], shape[0]), most_tiles};
      Offer& offer = offers.emplace_back(offer_of(group, variant, machine));
      offer.error_growth = 1;
      offer.grown_bytes -= element_count(shape) * 4 / per_word(simd.byte_words);
      offer.load = [variant, load_direct, load = offer.load, &group](Weights& store) {
        return (sums_fit(variant, store.host(group.operands[1]), group.operands[0].dtype) ? load : load_direct)(store);
      };
    }
  }
}

}  // namespace

void offer_winograd(const Group& group, Machine& machine, Offers& offers) {
  const auto* op = std::get_if<Conv>(&group.op);
  if (op == nullptr || op->groups != 1 || op->window.size != Ints{3, 3} || op->window.stride != Ints{1, 1}) return;
  const View& weights = group.operands[1];
  const Ints shape = evaluate(weights.shape);
  if (!multiplies_words(group) || !weights.constant || shape[0] < 8 || shape[1] < 8) return;
  if (group.multiplies_bytes()) return offer_for_bytes(group, machine, offers);

  const Simd& simd = machine.simd;
  for (const Simd::Winograd& transforms : simd.winograd) {
    // The error of the widest transform does not shrink with the depth, as a direct sum's does, but its gain does.
    if (transforms.size > 4 && shape[1] < 64) continue;
    const int64_t side = transforms.size + 2;
    Ints widths = panel_vectors(simd, shape[0]);
    widths.resize(std::min<size_t>(widths.size(), 2));
    for (const int64_t vectors : widths) {
      const Panels panels{simd.lanes, vectors * simd.lanes, side * side, shape[1], shape[0]};
      for (const int64_t most_tiles : {26, 52, 120}) {
        offers.push_back(offer_of(group, {transforms, panels, most_tiles}, machine));
      }
      for (const int64_t most_tiles : {52, 120}) {
        offers.push_back(offer_of(group, {transforms, panels, most_tiles, true}, machine));
      }
    }
  }
}

}  // namespace kiln::cpu
