// Fused attention with wgmma.
#include <algorithm>
#include <cstring>

#include "backend/cuda/codegen/attention.h"
#include "backend/cuda/codegen/family.h"
#include "backend/cuda/codegen/hopper.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

/// How a head of one operand lies in shared memory.
struct Panels {
  explicit Panels(const View& view)
      : width(view.shape[3].value() <= 32 ? 32 : 64), count(divide_up(view.shape[3].value(), width)) {}
  int64_t row_bytes() const { return 2 * width * count; }

  int64_t width, count;
};

struct HeadTiling {
  int64_t teams, keys, stages, query_slots, resident;

  int64_t query_bytes(const Group& group) const { return 64 * teams * Panels(group.operands[0]).row_bytes(); }
  int64_t stage_bytes(const Group& group) const {
    return keys * (Panels(group.operands[1]).row_bytes() + Panels(group.operands[2]).row_bytes());
  }
  Dim items(const Group& group) const {
    const Shape& shape = group.output.shape;
    return shape[0] * shape[1] * ceil_div(shape[2], 64 * teams);
  }
};

constexpr int64_t barrier_bytes = 256;

/// Its distinct planes, if it is a constant that differs from query to query.
std::optional<View> bias_to_pack(const Group& group) {
  if (group.operands.size() < 4 || !group.operands[3].constant || repeats_along(group.operands[3], {2})) return {};
  View bias = group.operands[3];
  for (int axis = 0; axis < 2; ++axis) {
    if (bias.strides[axis] == 0) bias.shape[axis] = 1;
  }
  return is_static(bias.shape) ? std::optional(bias) : std::nullopt;
}

/// [plane][16 queries][16 keys][lane][8], so that a lane reads its share of 16 x 16 scores at once.
Packing packed_bias(const View& bias) {
  const Ints shape = evaluate(bias.shape);
  const int64_t down = divide_up(shape[2], 16);
  const int64_t across = divide_up(shape[3], 16);
  const size_t size = size_of(bias.dtype);
  const auto fill = [=, dtype = bias.dtype](const Strided& from, std::byte* to) {
    const Tensor dense(dtype, shape);
    copy_elements(from, dense.strided());
    for (int64_t i = 0; i < dense.count(); ++i) {
      const int64_t key = i % shape[3];
      const int64_t query = i / shape[3] % shape[2];
      const int64_t block = (i / shape[3] / shape[2] * down + query / 16) * across + key / 16;
      const int64_t place = (query % 8 * 4 + key % 8 / 2) * 8 + key % 16 / 8 * 4 + query % 16 / 8 * 2 + key % 2;
      std::memcpy(to + (block * 256 + place) * size, dense.bytes().data.get() + i * size, size);
    }
  };
  return {bias, "score blocks", shape[0] * shape[1] * down * across * 256 * size, fill, 3};
}

bool suits_tma(const Group& group) {
  // Under FP32 the weights must keep more digits than one product takes.
  if (!suits_flash(group) || group.precision == Precision::fp32 || size_of(group.output.dtype) < 2) return false;
  return std::all_of(group.operands.begin(), group.operands.begin() + 3, [](const View& view) {
    const auto steps_on = [&](int64_t axis) {
      return view.shape[axis] == 1 || provably_at_most(1, view.strides[axis]);
    };
    return (repeats_along(view, {0}) || steps_on(0)) && (repeats_along(view, {1}) || steps_on(1)) && steps_on(2);
  });
}

std::optional<Proposal> weigh_heads(const Site& site, HeadTiling tiling) {
  const Group& group = site.group;
  const Panels values(group.operands[2]);
  const int64_t length = site(group.operands[1].shape[2]);
  const int64_t queries = site(group.output.shape[2]);
  int64_t bias_registers = 0;
  if (group.operands.size() > 3) {
    const View& bias = group.operands[3];
    bias_registers = tiling.keys * static_cast<int64_t>(size_of(bias.dtype)) / (repeats_along(bias, {2}) ? 16 : 8);
  }
  const int64_t registers = 32 + tiling.keys / 2 + values.row_bytes() / 4 + std::max(bias_registers, tiling.keys / 8);
  const int64_t warps = tiling.resident * (4 * tiling.teams + 1);
  if (registers > std::min<int64_t>(255, 512 / divide_up(warps, 4) / 8 * 8)) return {};

  const int64_t items = site(tiling.items(group));
  const int64_t rounds = divide_up(items, site.chip.multiprocessors * tiling.resident);
  const int64_t tiles = divide_up(length, tiling.keys);
  if (tiling.resident > 1 && items <= site.chip.multiprocessors * (tiling.resident - 1)) return {};
  tiling.query_slots = rounds > 1 ? 2 : 1;
  const int64_t room =
      site.shared_bytes_for(tiling.resident) - barrier_bytes - tiling.query_slots * tiling.query_bytes(group);
  const int64_t wanted =
      group.operands[1].shape[2].is_constant() ? tiles * rounds : std::max<int64_t>(tiles * rounds, 2);
  tiling.stages = std::min({room / tiling.stage_bytes(group), wanted, int64_t{8}});
  if (tiling.stages < std::min<int64_t>(wanted, 2)) return {};

  // Cycles for one team's item: of the tensor cores, of the schedulers, and of waiting between the two.
  const double keys = real(round_up(length, 16));
  const double multiplying = keys * real(Panels(group.operands[1]).row_bytes() + values.row_bytes()) / 64;
  const double weighing =
      keys * (bias_registers > 0 ? 4.5 : 4) + real(tiles) * (60 + real(values.row_bytes()) / 4) + 250;
  const double alone = multiplying + weighing + 300 * real(tiles);
  const double teams = real(divide_up(queries, 64)) / real(divide_up(queries, 64 * tiling.teams));
  const double shared = real(divide_up(items, site.chip.multiprocessors)) * teams * std::max(multiplying, weighing);
  const double fetching = real(divide_up(items, site.chip.multiprocessors) * tiles * tiling.stage_bytes(group)) / 50;
  const double cycles =
      std::max({real(rounds) * alone, shared, fetching}) + 0.3 * std::min(real(rounds) * alone, shared) + 1000;
  return Proposal{{{"teams", tiling.teams},
                   {"keys", tiling.keys},
                   {"stages", tiling.stages},
                   {"slots", tiling.query_slots},
                   {"resident", tiling.resident}},
                  Site::launch_seconds + std::max(cycles / Site::clock, site.memory_seconds())};
}

std::vector<Proposal> propose_wgflash(const Site& site) {
  if (site.chip.sm != 90 || !suits_tma(site.group)) return {};
  const int64_t length = round_up(site(site.group.operands[1].shape[2]), 16);
  Ints widths{64, 128};
  // Tiles of equal width.
  for (const int64_t tiles : {1, 2, 3}) widths.push_back(round_up(divide_up(length, tiles), 16));
  std::ranges::sort(widths);
  widths.erase(std::ranges::unique(widths).begin(), widths.end());
  std::vector<Proposal> proposals;
  for (const int64_t keys : widths) {
    if (keys > 256 || keys > std::max<int64_t>(length, 64) || (keys < 48 && keys < length) || keys == 0) continue;
    for (int64_t teams = 1; teams <= 4 && 64 * (teams - 1) < site(site.group.output.shape[2]); ++teams) {
      for (int64_t resident = 1; resident * teams <= 4; ++resident) {
        if (auto proposal = weigh_heads(site, {teams, keys, 0, 0, resident})) proposals.push_back(*proposal);
      }
    }
  }
  return likeliest(std::move(proposals), 8, 1.5);
}

Recipe write_wgflash(const Group& group, const Chip& chip, const Settings& settings) {
  const HeadTiling tiling{settings["teams"], settings["keys"], settings["stages"], settings["slots"],
                          settings["resident"]};
  const Dim& length = group.operands[1].shape[2];
  const int64_t last_keys = length.is_constant() ? round_up((length.value() - 1) % tiling.keys + 1, 16) : tiling.keys;
  const Panels keys(group.operands[1]);
  const Panels values(group.operands[2]);
  const std::optional<View> bias = bias_to_pack(group);
  KernelWriter out(group, KernelWriter::Scope::guarded);
  out.constants({{"teams", tiling.teams},
                 {"tile_keys", tiling.keys},
                 {"last_keys", last_keys},
                 {"one_tile", provably_at_most(length, tiling.keys) ? 1 : 0},
                 {"stages", tiling.stages},
                 {"query_slots", tiling.query_slots},
                 {"key_steps", divide_up(group.operands[1].shape[3].value(), 16)},
                 {"key_panel", keys.width},
                 {"value_panel", values.width},
                 {"value_panels", values.count},
                 {"bias_is_packed", bias ? 1 : 0}});
  write_attention(out, group);
  out.size("heads_in_batch", group.output.shape[1]);
  View planes = with_axes(group.output, {0, 1});
  planes.strides = {0, 0};
  if (bias) {
    const int64_t plane = round_up(bias->shape[2].value(), 16) * round_up(bias->shape[3].value(), 16);
    planes.strides = {bias->shape[0] == 1 ? 0 : bias->shape[1] * plane, bias->shape[1] == 1 ? 0 : plane};
    out.guard(bias->shape[0] * bias->shape[1] * plane, INT32_MAX);
  }
  out.offset("bias_plane", planes, {0, 1});
  const DType element = group.operands[0].dtype;
  out.line(wgmma_function(element, tiling.keys));
  if (last_keys != tiling.keys) out.line(wgmma_function(element, last_keys));
  out.line(wgmma_from_registers(element, values.width, true));
  for (size_t i = 0; i < 3; ++i) {
    const Ints box{1, 1, i == 0 ? 64 * tiling.teams : tiling.keys, Panels(group.operands[i]).width};
    out.tensor_map([operand = operand_of(group, group, i), box](const Arguments& arguments) {
      return tiled_map(operand, box, arguments);
    });
  }
  Recipe recipe = out.finish("attention_wgmma", min(tiling.items(group), chip.multiprocessors * tiling.resident),
                             128 * tiling.teams + 32, tiling.resident);
  recipe.shared_bytes =
      tiling.stages * tiling.stage_bytes(group) + tiling.query_slots * tiling.query_bytes(group) + barrier_bytes;
  if (bias) recipe.packings = {packed_bias(*bias)};
  return recipe;
}

}  // namespace

const Family wgflash_family{"wgflash", propose_wgflash, write_wgflash};

}  // namespace kiln::cuda
