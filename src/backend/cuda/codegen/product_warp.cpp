// The product kernels that every supported card runs.
#include <algorithm>
#include <bit>

#include "backend/cuda/codegen/family.h"
#include "backend/cuda/codegen/product.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

Product product_of(const Group& group) {
  std::optional<Product> product = Product::of(group);
  if (!product) fail_internal("a product kernel was chosen for another operator");
  return *product;
}

Dim tile_count(const Product& product, int64_t rows, int64_t columns) {
  return product.batches * ceil_div(product.rows, rows) * ceil_div(product.columns, columns);
}

Recipe write_tiles(const Group& group, const Chip& /*chip*/, const Settings& /*settings*/) {
  const Product product = product_of(group);
  const int64_t columns = provably_at_most(product.columns, 4) ? 4 : provably_at_most(product.columns, 16) ? 16 : 64;
  const int64_t rows = columns == 64 ? 64 : 256;
  KernelWriter out(group, KernelWriter::Scope::general);
  out.constants({{"tile_rows", rows}, {"tile_columns", columns}});
  product.write(out, group, std::nullopt, DType::f32);
  return out.finish("product_general", tile_count(product, rows, columns), rows * columns / 16);
}

// mma

struct WarpTile {
  int64_t rows, columns, warps_down, warps_across, slices, chunks;
  int64_t threads() const { return 32 * warps_down * warps_across * slices; }
  int64_t stage_bytes() const { return (rows + columns) * chunks * 16; }
};

constexpr auto warp_tiles = std::to_array<WarpTile>({{256, 128, 4, 2, 1, 4},
                                                     {128, 256, 2, 4, 1, 4},
                                                     {128, 128, 2, 2, 1, 4},
                                                     {128, 128, 2, 4, 1, 8},
                                                     {128, 128, 2, 4, 1, 4},
                                                     {256, 64, 4, 1, 1, 4},
                                                     {128, 96, 4, 1, 1, 4},
                                                     {128, 64, 2, 2, 1, 8},
                                                     {128, 64, 4, 1, 1, 4},
                                                     {64, 128, 2, 2, 1, 8},
                                                     {128, 32, 4, 1, 1, 4},
                                                     {64, 64, 2, 2, 1, 8},
                                                     {64, 64, 2, 2, 2, 8},
                                                     {64, 32, 4, 1, 1, 4},
                                                     {64, 32, 2, 1, 4, 16},
                                                     {32, 64, 1, 2, 4, 16},
                                                     {32, 32, 2, 1, 4, 16},
                                                     {16, 32, 1, 1, 8, 32}});

bool is_exact(const Group& group, DType element) { return element == DType::f32 && group.precision == Precision::fp32; }

/// Multiplications and additions that a multiprocessor does in a cycle.
double warp_rate(const Chip& chip, DType element, bool exact) {
  if (exact) return chip.sm == 80 ? 110 : 180;
  const double half = chip.sm / 10 == 9 ? 2200 : chip.sm == 80 ? 1800 : 480;
  return 2 * half / static_cast<double>(size_of(element));
}

std::vector<Proposal> propose_mma(const Site& site) {
  const std::optional<Product> product = Product::of(site.group);
  const std::optional<DType> element = product ? multiplied_type(site.group) : std::nullopt;
  if (!product || !element) return {};
  const bool exact = is_exact(site.group, *element);
  const int64_t per_chunk = per_load(*element);
  const double gathering = product->left_run(site.group) >= per_chunk ? 1 : 4;
  std::vector<Proposal> proposals;
  for (const WarpTile& tile : warp_tiles) {
    const int64_t sums = tile.rows * tile.columns * tile.slices / tile.threads();
    if (exact && sums > 64) continue;
    const int64_t steps = divide_up(site(product->depth), tile.chunks * per_chunk);
    const int64_t blocks = site(tile_count(*product, tile.rows, tile.columns));
    const int64_t budget = std::min<int64_t>(site.chip.shared_bytes, tile.slices > 1 || sums > 64 ? 98304 : 65536);
    const int64_t stages = std::clamp<int64_t>(std::min(budget / tile.stage_bytes(), steps + 1), 2, 4);
    const auto area = static_cast<double>(tile.rows * tile.columns);
    const double arithmetic = 2 * area * static_cast<double>(tile.chunks * per_chunk) /
                              warp_rate(site.chip, *element, exact) * (1 + 12.0 / static_cast<double>(sums));
    const double step = std::max(arithmetic, static_cast<double>(tile.stage_bytes()) * gathering / 36);
    const double busy =
        site.seconds_in_waves(blocks, static_cast<double>(steps) * step + area * site.epilogue_cost() / 64);
    const double waiting = site.seconds_in_waves(
        divide_up(blocks, 3), 1000 + static_cast<double>(steps) * 900 / static_cast<double>(stages - 1));
    proposals.push_back(
        {{{"m", tile.rows},
          {"n", tile.columns},
          {"down", tile.warps_down},
          {"across", tile.warps_across},
          {"slices", tile.slices},
          {"chunks", tile.chunks},
          {"stages", stages}},
         Site::launch_seconds + std::max({busy, waiting, site.memory_seconds()}) + 0.2 * (busy + waiting)});
  }
  return likeliest(std::move(proposals), site.chip.sm == 90 && !exact ? 3 : 8, 1.4);
}

Recipe write_mma(const Group& group, const Chip& /*chip*/, const Settings& settings) {
  const Product product = product_of(group);
  const DType element = multiplied_type(group).value_or(DType::f32);
  const WarpTile tile{settings["m"],      settings["n"],      settings["down"],
                      settings["across"], settings["slices"], settings["chunks"]};
  std::optional<Packing> packing;
  if (product.has_constant_weights())
    packing = product.packed_by_rows(element, round_up(product.depth.value(), is_byte(element) ? 16 : 8));
  KernelWriter out(group, KernelWriter::Scope::guarded);
  out.line(strf("using Element = {};", device_type(element)));
  out.constants({{"tile_rows", tile.rows},
                 {"tile_columns", tile.columns},
                 {"warps_down", tile.warps_down},
                 {"warps_across", tile.warps_across},
                 {"slices", tile.slices},
                 {"chunks", tile.chunks},
                 {"stages", settings["stages"]},
                 {"exact", is_exact(group, element) ? 1 : 0}});
  product.write(out, group, packing, element);
  Recipe recipe = out.finish("product_mma", tile_count(product, tile.rows, tile.columns), tile.threads());
  recipe.shared_bytes =
      std::max(settings["stages"] * tile.stage_bytes(), (tile.slices - 1) * tile.rows * tile.columns * 4);
  if (packing) recipe.packings = {*packing};
  return recipe;
}

// dots

constexpr int64_t dot_threads = 128;

std::vector<Proposal> propose_dots(const Site& site) {
  const std::optional<Product> product = Product::of(site.group);
  if (!product || site.group.result_dtype() != DType::f32 || product->window != nullptr || product->batches != 1 ||
      !product->has_constant_weights() || site(product->rows) > 64) {
    return {};
  }
  const int64_t vectors = divide_up(product->depth.value(), 8);
  const auto widest = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(vectors, 1))));
  std::vector<Proposal> proposals;
  for (int64_t team = std::min(widest, dot_threads); team >= 1 && team * 8 >= std::min(widest, dot_threads);
       team /= 4) {
    const int64_t turns = divide_up(vectors, team);
    if (turns > 16) break;
    for (const int64_t rows : {1, 4}) {
      if (rows > site(product->rows) || rows * turns > 32) continue;
      const int64_t blocks = site(tile_count(*product, rows, dot_threads / team));
      const double cycles = static_cast<double>(rows) * (40.0 * static_cast<double>(turns) + (team > 32 ? 80 : 30));
      proposals.push_back({{{"m", rows}, {"team", team}},
                           Site::launch_seconds + site.memory_seconds() + site.seconds_in_waves(blocks, cycles)});
    }
  }
  return proposals;
}

Recipe write_dots(const Group& group, const Chip& /*chip*/, const Settings& settings) {
  const Product product = product_of(group);
  const DType element = group.operands[1].dtype;
  const int64_t padded = round_up(product.depth.value(), 8);
  const Packing packing = product.packed_by_rows(element, padded);
  KernelWriter out(group, KernelWriter::Scope::guarded);
  out.constants(
      {{"tile_rows", settings["m"]}, {"team", settings["team"]}, {"turns", divide_up(padded / 8, settings["team"])}});
  product.write(out, group, packing, element);
  Recipe recipe =
      out.finish("product_dots", tile_count(product, settings["m"], dot_threads / settings["team"]), dot_threads);
  recipe.packings = {packing};
  return recipe;
}

}  // namespace

const Family tiles_family{"tiles", nullptr, write_tiles};
const Family mma_family{"mma", propose_mma, write_mma};
const Family dots_family{"dots", propose_dots, write_dots};

}  // namespace kiln::cuda
