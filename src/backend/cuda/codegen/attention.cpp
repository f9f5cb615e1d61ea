#include <algorithm>
#include <cmath>

#include "backend/cuda/codegen/family.h"
#include "backend/cuda/codegen/writer.h"

namespace kiln::cuda {
namespace {

void write_problem(KernelWriter& out, const Group& group) {
  const Ints rows{0, 1, 2};
  const std::array names{"Queries", "Keys", "Values", "Bias"};
  for (size_t i = 0; i < names.size(); ++i) {
    // Without a bias, the name still has to mean something.
    const size_t operand = i < group.operands.size() ? i : 0;
    const View& view = group.operands[operand];
    out.matrix(names.at(i), {view, operand, rows, {3}}, [&] { out.size("pitch", view.strides[2]); });
  }
  const Shape& queries = group.operands[0].shape;
  out.constants({{"biased", group.operands.size() > 3 ? 1 : 0}});
  out.size("heads", queries[0] * queries[1]);
  out.size("queries", queries[2]);
  out.size("keys", group.operands[1].shape[2]);
  out.size("key_size", queries[3]);
  out.size("value_size", group.output.shape[3]);
  out.real("scale", std::get<Attention>(group.op).scale);
  out.epilogue(rows, {3});
}

Recipe write_heads(const Group& group, const Chip& /*chip*/, const Settings& /*settings*/) {
  constexpr int64_t queries_per_warp = 4;
  constexpr int64_t warps = 4;
  const Shape& shape = group.output.shape;
  KernelWriter out(group, KernelWriter::Scope::general);
  out.constants({{"queries_per_warp", queries_per_warp}});
  write_problem(out, group);
  const Dim count = shape[0] * shape[1] * ceil_div(shape[2], queries_per_warp) * ceil_div(shape[3], 128);
  return out.finish("attention_general", ceil_div(count, warps), 32 * warps);
}

struct FlashTile {
  int64_t warps, row_blocks, keys, stages;

  int64_t queries() const { return warps * row_blocks * 16; }
  static int64_t steps(const View& view) { return divide_up(view.shape[3].value(), 16); }
  int64_t shared_bytes(const Group& group) const {
    const int64_t key_pitch = 32 * steps(group.operands[1]) + 16;
    return stages * keys * (key_pitch + 32 * steps(group.operands[2]) + 16) + queries() * key_pitch;
  }
  Dim blocks(const Group& group) const {
    const Shape& shape = group.output.shape;
    return shape[0] * shape[1] * ceil_div(shape[2], queries());
  }
};

std::vector<Proposal> propose_flash(const Site& site) {
  const Group& group = site.group;
  const auto* attention = std::get_if<Attention>(&group.op);
  // Without a bias the kernel finds the largest score before scaling, which a negative scale would turn round.
  if (attention == nullptr || !(attention->scale > 0)) return {};
  for (size_t i = 0; i < 3; ++i) {
    const View& view = group.operands[i];
    if (view.dtype != DType::f16 || !view.shape[3].is_constant() || view.shape[3].value() > 256 ||
        adjacent_run(view, {3}) < 8)
      return {};
  }
  const int64_t queries = site(group.output.shape[2]);
  const int64_t keys = site(group.operands[1].shape[2]);
  const int64_t depth = FlashTile::steps(group.operands[1]) + FlashTile::steps(group.operands[2]);
  const int64_t fewest_stages = group.operands[1].shape[2].is_constant() ? 1 : 2;
  std::vector<Proposal> proposals;
  for (const auto& [warps, row_blocks] :
       std::to_array<std::array<int64_t, 2>>({{1, 1}, {2, 1}, {4, 1}, {7, 1}, {8, 1}, {2, 2}, {4, 2}, {7, 2}})) {
    for (const int64_t tile_keys : {32, 64, 128}) {
      const int64_t registers = row_blocks * (6 * depth + tile_keys * (group.operands.size() > 3 ? 3 : 2) / 4);
      const int64_t tiles = divide_up(keys, tile_keys);
      const FlashTile tile{warps, row_blocks, tile_keys, tiles * tile_keys <= 256 ? std::max(tiles, fewest_stages) : 2};
      if (registers > 180 || tile.shared_bytes(group) > site.chip.shared_bytes ||
          (warps > 1 && tile.queries() >= 2 * queries) || (tile_keys > 32 && tile_keys >= 2 * keys))
        continue;
      // One warp's instructions for one head, and the copies that it shares with the others of its block.
      const auto length = static_cast<double>(round_up(keys, 16));
      const double warp = static_cast<double>(row_blocks) *
                              (length * (1.7 * static_cast<double>(depth) + 6) + 90.0 * static_cast<double>(tiles)) +
                          length * static_cast<double>(depth) * (0.6 + 1.0 / static_cast<double>(warps));
      const int64_t per_scheduler = divide_up(site(tile.blocks(group)) * warps, 4 * site.chip.multiprocessors);
      proposals.push_back({{{"warps", warps}, {"blocks", row_blocks}, {"keys", tile_keys}, {"stages", tile.stages}},
                           Site::launch_seconds + 0.5 * site.memory_seconds() +
                               warp * (0.7 + static_cast<double>(per_scheduler)) / Site::clock});
    }
  }
  return proposals;
}

Recipe write_flash(const Group& group, const Chip& /*chip*/, const Settings& settings) {
  const FlashTile tile{settings["warps"], settings["blocks"], settings["keys"], settings["stages"]};
  const bool holds_all_keys = provably_at_most(group.operands[1].shape[2], tile.stages * tile.keys);
  KernelWriter out(group, KernelWriter::Scope::guarded);
  out.constants({{"row_blocks", tile.row_blocks},
                 {"tile_keys", tile.keys},
                 {"stages", tile.stages},
                 {"holds_all_keys", holds_all_keys ? 1 : 0},
                 {"key_steps", FlashTile::steps(group.operands[1])},
                 {"value_steps", FlashTile::steps(group.operands[2])}});
  write_problem(out, group);
  Recipe recipe = out.finish("attention_mma", tile.blocks(group), 32 * tile.warps);
  recipe.shared_bytes = tile.shared_bytes(group);
  return recipe;
}

}  // namespace

const Family heads_family{"heads", nullptr, write_heads};
const Family flash_family{"flash", propose_flash, write_flash};

}  // namespace kiln::cuda
