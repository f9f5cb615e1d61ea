#include "backend/cuda/codegen/attention.h"

#include <algorithm>
#include <cmath>

#include "backend/cuda/codegen/family.h"
#include "backend/cuda/codegen/writer.h"

namespace kiln::cuda {
namespace {

Recipe write_heads(const Group& group, const Chip& /*chip*/, const Settings& /*settings*/) {
  constexpr int64_t queries_per_warp = 4;
  constexpr int64_t warps = 4;
  const Shape& shape = group.output.shape;
  KernelWriter out(group, KernelWriter::Scope::general);
  out.constants({{"queries_per_warp", queries_per_warp}});
  write_attention(out, group);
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

std::optional<Proposal> weigh(const Site& site, const FlashTile& tile) {
  const Group& group = site.group;
  const int64_t keys = site(group.operands[1].shape[2]);
  const int64_t depth = FlashTile::steps(group.operands[1]) + FlashTile::steps(group.operands[2]);
  const bool bias_by_query = group.operands.size() > 3 && !repeats_along(group.operands[3], {2});
  const int64_t registers = 36 + tile.row_blocks * (6 * depth + tile.keys * (bias_by_query ? 3 : 2) / 4);
  const int64_t resident = std::min(
      {site.resident_with(tile.shared_bytes(group)), 4 * (512 / round_up(registers, 8)) / tile.warps, int64_t{16}});
  if (registers > 230 || resident == 0) return std::nullopt;

  // One warp's instructions for one head, with its share of the block's copies.
  const double length = real(round_up(keys, 16));
  const double warp =
      real(tile.row_blocks) * (length * (0.8 * real(depth) + 3) + 70 * real(divide_up(keys, tile.keys))) +
      length * real(depth) * (0.3 + 0.6 / real(tile.warps));
  const int64_t blocks = divide_up(site(tile.blocks(group)), site.chip.multiprocessors);
  // Each wave of resident blocks first waits for its keys, and few warps leave the schedulers idle.
  const double cycles =
      warp * real(divide_up(blocks * tile.warps, 4)) + real(divide_up(blocks, resident)) * (1200 + warp / 2);
  return Proposal{{{"warps", tile.warps},
                   {"blocks", tile.row_blocks},
                   {"keys", tile.keys},
                   {"stages", tile.stages},
                   {"resident", std::min(resident, blocks)}},
                  Site::launch_seconds + 0.5 * site.memory_seconds() + cycles / Site::clock};
}

std::vector<Proposal> propose_flash(const Site& site) {
  if (!suits_flash(site.group)) return {};
  const Dim& length = site.group.operands[1].shape[2];
  std::vector<Proposal> proposals;
  for (const auto& [warps, row_blocks] :
       std::to_array<std::array<int64_t, 2>>({{1, 1}, {2, 1}, {4, 1}, {7, 1}, {8, 1}, {2, 2}, {4, 2}, {7, 2}})) {
    if (warps > 1 && 8 * warps * row_blocks >= site(site.group.output.shape[2])) continue;
    for (const int64_t keys : {32, 64, 128}) {
      if (keys > 32 && keys >= 2 * site(length)) break;
      const int64_t tiles = divide_up(site(length), keys);
      const int64_t fewest = tiles == 1 && length.is_constant() ? 1 : 2;
      const int64_t most = tiles * keys <= 256 ? std::max(tiles, fewest) : 3;
      for (int64_t stages = fewest; stages <= most; stages = std::max(most, stages + 1)) {
        if (auto proposal = weigh(site, {warps, row_blocks, keys, stages})) proposals.push_back(*proposal);
      }
    }
  }
  return likeliest(std::move(proposals), 10, 1.3);
}

Recipe write_flash(const Group& group, const Chip& /*chip*/, const Settings& settings) {
  const FlashTile tile{settings["warps"], settings["blocks"], settings["keys"], settings["stages"]};
  const bool holds_all_keys = provably_at_most(group.operands[1].shape[2], tile.stages * tile.keys);
  KernelWriter out(group, KernelWriter::Scope::guarded);
  out.constants({{"row_blocks", tile.row_blocks},
                 {"tile_keys", tile.keys},
                 {"stages", tile.stages},
                 {"exact", group.precision == Precision::fp32 ? 1 : 0},
                 {"holds_all_keys", holds_all_keys ? 1 : 0},
                 {"key_steps", FlashTile::steps(group.operands[1])},
                 {"value_steps", FlashTile::steps(group.operands[2])}});
  write_attention(out, group);
  Recipe recipe = out.finish("attention_mma", tile.blocks(group), 32 * tile.warps, settings["resident"]);
  recipe.shared_bytes = tile.shared_bytes(group);
  return recipe;
}

}  // namespace

void write_attention(KernelWriter& out, const Group& group) {
  const Ints rows{0, 1, 2};
  const std::array names{"Queries", "Keys", "Values", "Bias"};
  for (size_t i = 0; i < names.size(); ++i) {
    // Without a bias, the name still has to mean something.
    const size_t operand = i < group.operands.size() ? i : 0;
    const View& view = group.operands[operand];
    out.matrix(names.at(i), {view, operand, rows, {3}}, [&] {
      out.size("pitch", view.strides[2]);
      const auto varies = [&](int64_t axis) { return repeats_along(view, {axis}) ? 0 : 1; };
      out.constants({{"by_batch", varies(0)}, {"by_head", varies(1)}, {"by_query", varies(2)}});
    });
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

bool suits_flash(const Group& group) {
  const auto* attention = std::get_if<Attention>(&group.op);
  // Without a bias the kernel finds the largest score before scaling, which a negative scale would turn round.
  if (attention == nullptr || !(attention->scale > 0)) return false;
  return std::all_of(group.operands.begin(), group.operands.begin() + 3, [&](const View& view) {
    return view.dtype == group.operands[0].dtype && size_of(view.dtype) == 2 && view.shape[3].is_constant() &&
           view.shape[3].value() <= 256 && adjacent_run(view, {3}) == 8;
  });
}

const Family heads_family{"heads", nullptr, write_heads};
const Family flash_family{"flash", propose_flash, write_flash};

}  // namespace kiln::cuda
