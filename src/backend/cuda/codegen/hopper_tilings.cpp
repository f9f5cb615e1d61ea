// The tiles of the wgmma kernel, and which of them are worth timing.
#include <algorithm>
#include <cmath>

#include "backend/cuda/codegen/family.h"
#include "backend/cuda/codegen/hopper.h"
#include "backend/cuda/codegen/hopper_product.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

/// See `product_wgmma.cuh`.
struct Tiling {
  int64_t rows, columns, team_size, teams;
  int64_t resident = 1, pair = 1, split = 1, strip = 1, keeps = 0, stages = 0;

  static Tiling of(const Settings& settings) {
    return {settings["m"],    settings["n"],     settings["team"],  settings["teams"], settings["resident"],
            settings["pair"], settings["split"], settings["strip"], settings["keeps"], settings["stages"]};
  }
  Settings settings() const {
    return {{"m", rows},    {"n", columns},   {"team", team_size}, {"teams", teams}, {"resident", resident},
            {"pair", pair}, {"split", split}, {"strip", strip},    {"keeps", keeps}, {"stages", stages}};
  }

  int64_t sums() const { return rows * columns / (128 * team_size); }
  int64_t warpgroups() const { return teams * team_size; }
  /// Two consumers of many sums take the registers of a whole producer warpgroup.
  bool moves_registers(const HopperProduct& product) const { return warpgroups() == 2 && registers(product) > 64; }
  int64_t threads(const HopperProduct& product) const {
    return 128 * warpgroups() + (moves_registers(product) ? 128 : 32);
  }
  int64_t steps(const HopperProduct& product) const { return product.steps() / strip; }
  int64_t stage_bytes(const HopperProduct& product) const {
    return round_up(product.fetched_rows(rows, strip) * product.row_bytes, 1024) +
           (keeps != 0 ? 0 : strip * columns * product.row_bytes);
  }
  int64_t exchange_bytes() const { return divide_up(rows * columns / 256, split) * (split - 1) * 1024; }
  /// It saves room, but the blocks must then wait for each other once more.
  bool exchanges_in_ring() const { return exchange_bytes() > 32 * 1024; }
  int64_t other_bytes(const HopperProduct& product) const {
    return 512 + (exchanges_in_ring() ? 0 : exchange_bytes()) + keeps * product.steps() * columns * product.row_bytes +
           columns * product.next_columns() * product.next_element_bytes();
  }
  /// How many of a follower's columns are made at once.
  int64_t next_tile(const HopperProduct& product) const {
    int64_t width = std::clamp<int64_t>(columns, 64, 128 * 64 * team_size / rows);
    while (product.next_columns() % width != 0) width -= 32;
    return product.follower ? width : 0;
  }
  /// For sums, and for what lives beside them.
  int64_t registers(const HopperProduct& product) const {
    if (product.follower)
      return std::max(sums() + 16, (sums() + sums() * next_tile(product) * 2 / columns) / 2 + 16) +
             (product.prologue ? 16 : 0);
    return sums() + (product.prologue ? 32 * rows / 64 / team_size : 0);
  }

  int64_t across(const HopperProduct& product) const { return divide_up(product.columns, columns); }
  Dim tiles(const HopperProduct& product) const {
    return ceil_div(product.rows(strip), rows * pair) * pair * across(product);
  }
  /// Of those that run at once.
  int64_t most_blocks(const HopperProduct& product, const Chip& chip) const {
    const int64_t together = keeps != 0 ? across(product) : pair;
    return std::max(chip.multiprocessors * resident / together, int64_t{1}) * together;
  }
  bool skips_taps(const HopperProduct& product) const {
    const std::optional<Window>& window = product.terms[0].window;
    return window && product.has_idle_taps() && teams == 1 && pair == 1 && steps(product) / window->size[0] >= split;
  }
};

/// The numbers are a least-squares fit to 2,600 timings of real layers on an H100.
double estimate(const Site& site, const HopperProduct& product, const Tiling& tiling) {
  const int64_t processors = std::min<int64_t>(site.chip.multiprocessors, tiling.most_blocks(product, site.chip));
  const double rounds = real(divide_up(site(tiling.tiles(product)) * tiling.split, processors));
  const double steps = real(divide_up(tiling.steps(product), tiling.split));
  const double sharing = std::min(rounds, real(tiling.resident));

  // A wgmma of 64 x N takes N / 2 cycles, unless reading its operands at 128 bytes a cycle takes longer.
  const double columns = real(tiling.columns);
  const double multiplying =
      0.78 * real(tiling.strip * tiling.rows * product.row_bytes / 2048) * std::max(columns / 2, 16 + columns / 4);
  const int64_t weight_rows = tiling.keeps != 0 ? 0 : tiling.strip * tiling.columns / tiling.pair;
  const double fetching = std::max(real((tiling.rows + weight_rows) * product.row_bytes) / 89,
                                   product.terms[0].window ? 2.2 * real(tiling.rows) : 0);
  const double waiting = steps * rounds > real(tiling.stages) ? 344 / real(tiling.stages - 1) / sharing : 0;
  const double mapping =
      product.prologue ? real(tiling.rows * product.row_bytes) / 40 / std::min(2.0, sharing * real(tiling.team_size))
                       : 0;
  const double main = steps * (std::max({multiplying, fetching, waiting}) + mapping + 0.2 * fetching +
                               68 / sharing / real(tiling.team_size));
  // Three warpgroups have few registers for loads, and none of them multiplies while they store.
  const double crowding = tiling.team_size == 3 && rounds > 1 ? 1.07 : 1;
  const double area = real(tiling.rows * tiling.columns);
  const double own_cost = Site{product.follower ? site.group.earlier.back() : site.group}.epilogue_cost();
  const double following = real(tiling.rows * product.next_columns()) *
                           (columns * real(product.next_element_bytes()) / 4096 + (site.epilogue_cost() + 7) / 210);
  const double finishing = area / real(tiling.split) * (own_cost + 7) / 210 + (product.follower ? following + 600 : 0);
  const double exchanging = tiling.split > 1 ? 1160 + area / 5 * (1 - 1 / real(tiling.split)) : 0;
  const bool overlaps = rounds > 1 && (tiling.teams > 1 || tiling.resident > 1);
  const double cycles =
      overlaps ? rounds * (std::max(main, (main + finishing) / 2) + std::min(main, finishing) / 2) + finishing / 2
               : rounds * (main + finishing + exchanging);
  const double busy = (crowding * cycles + (tiling.pair > 1 ? 2800 : 0)) / Site::clock;
  return Site::launch_seconds + std::max(busy, site.memory_seconds()) + 0.3 * std::min(busy, site.memory_seconds());
}

/// The ways to spread tiles of this shape over the chip.
void add_spreads(const Site& site, const HopperProduct& product, const Tiling& shape, std::vector<Tiling>& found) {
  const int64_t processors = site.chip.multiprocessors;
  const int64_t tiles = site(shape.tiles(product));
  const int64_t rows = site(product.rows(shape.strip));
  const bool single = shape.warpgroups() == 1;
  const int64_t registers = shape.registers(product);
  if (registers > (single ? (product.follower ? 152 : 128) : shape.warpgroups() == 2 ? 192 : 96)) return;
  if ((shape.teams > 1 && tiles <= processors) || (shape.rows > 64 && rows <= shape.rows / 2)) return;
  const int64_t most_resident = !single           ? (registers <= 32 && shape.warpgroups() == 2 ? 2 : 1)
                                : registers <= 64 ? 3
                                : registers <= 96 ? 2
                                                  : 1;
  for (Tiling tiling = shape; tiling.resident <= most_resident; ++tiling.resident) {
    if (tiling.resident > 2 && tiles <= 2 * processors) break;
    for (const int64_t split : {1, 2, 3, 4, 5, 6, 8}) {
      if (split > 1 && (product.follower || tiles * split > processors || product.steps() < 2 * split ||
                        shape.steps(product) < split || shape.sums() > 128))
        break;
      found.push_back(tiling);
      found.back().split = split;
    }
    if (tiles > 2 * processors * tiling.resident && shape.across(product) <= 16) {
      found.push_back(tiling);
      found.back().keeps = 1;
    }
  }
  if (!single && shape.columns >= 96 && 2 * tiles > processors && rows > shape.rows) {
    found.push_back(shape);
    found.back().pair = 2;
  }
}

std::vector<Tiling> tilings(const Site& site, const HopperProduct& product) {
  std::vector<Tiling> found;
  for (const int64_t columns :
       product.follower ? Ints{product.padded_columns()} : Ints{32, 64, 96, 128, 160, 192, 256}) {
    if (columns >= product.padded_columns() + 32) break;
    for (Tiling shape : std::to_array<Tiling>({{64, columns, 1, 1},
                                               {128, columns, 1, 1},
                                               {128, columns, 2, 1},
                                               {192, columns, 3, 1},
                                               {256, columns, 2, 1},
                                               {64, columns, 1, 2},
                                               {128, columns, 1, 2}})) {
      add_spreads(site, product, shape, found);
      shape.strip = product.longest_strip();
      if (shape.strip > 1) add_spreads(site, product, shape, found);
    }
  }
  return found;
}

std::vector<Proposal> propose_tilings(const Site& site) {
  const std::optional<HopperProduct> product = site.chip.sm == 90 ? HopperProduct::of(site.group) : std::nullopt;
  if (!product) return {};
  std::vector<Proposal> proposals;
  for (Tiling tiling : tilings(site, *product)) {
    const int64_t stage_bytes = tiling.stage_bytes(*product);
    const int64_t room = site.shared_bytes_for(tiling.resident) - tiling.other_bytes(*product);
    const int64_t rounds = divide_up(site(tiling.tiles(*product)), tiling.most_blocks(*product, site.chip));
    const int64_t wanted = std::max({int64_t{2}, divide_up(tiling.steps(*product), tiling.split) * rounds,
                                     tiling.exchanges_in_ring() ? divide_up(tiling.exchange_bytes(), stage_bytes) : 0});
    tiling.stages = std::min<int64_t>({room / stage_bytes, wanted, 12});
    if (tiling.stages < std::min<int64_t>(wanted, tiling.strip > 1 ? 2 : 3)) continue;
    if (tiling.exchanges_in_ring() && tiling.stages * stage_bytes < tiling.exchange_bytes()) continue;
    // If all the stages that it can use leave room anyway, this is the tiling with more blocks resident.
    const bool roomy =
        2 * (tiling.stages * stage_bytes + tiling.other_bytes(*product) + 1024) <= site.chip.shared_bytes;
    if (tiling.resident == 1 && roomy && tiling.warpgroups() == 1 && tiling.registers(*product) <= 96) continue;
    proposals.push_back({tiling.settings(), estimate(site, *product, tiling)});
  }
  return likeliest(std::move(proposals), site.group.earlier.empty() ? 14 : 5, 1.3);
}

Recipe write_tiling(const Group& group, const Chip& chip, const Settings& settings) {
  const std::optional<HopperProduct> found = HopperProduct::of(group);
  if (!found) fail_internal("wgmma was chosen for a group that it does not suit");
  const HopperProduct& product = *found;
  const Tiling tiling = Tiling::of(settings);
  KernelWriter out(group, KernelWriter::Scope::guarded);
  out.constants({{"tile_rows", tiling.rows},
                 {"tile_columns", tiling.columns},
                 {"team_size", tiling.team_size},
                 {"teams", tiling.teams},
                 {"pair", tiling.pair},
                 {"split", tiling.split},
                 {"stages", tiling.stages},
                 {"keeps_weights", tiling.keeps},
                 {"skips_taps", tiling.skips_taps(product) ? 1 : 0},
                 {"exchanges_in_ring", tiling.exchanges_in_ring() ? 1 : 0},
                 {"moves_registers", tiling.moves_registers(product) ? 1 : 0},
                 {"extras_ahead", tiling.sums() > 160 || (tiling.warpgroups() == 3 && tiling.sums() > 80) ? 2
                                  : tiling.sums() > 128 || tiling.warpgroups() == 3 || product.prologue   ? 4
                                                                                                          : 8}});
  product.write(out, tiling.rows, tiling.strip);
  out.line(wgmma_function(product.element, tiling.columns));
  if (product.follower) {
    out.constants({{"next_tile", tiling.next_tile(product)}});
    out.line(wgmma_from_registers(product.follower->element, tiling.next_tile(product), false));
  }

  const Dim tiles = tiling.tiles(product);
  const Dim blocks = tiling.split > 1 ? tiles * tiling.split : min(tiles, tiling.most_blocks(product, chip));
  Recipe recipe = out.finish("product_wgmma", blocks, tiling.threads(product), tiling.resident);
  recipe.shared_bytes = tiling.stages * tiling.stage_bytes(product) + tiling.other_bytes(product);
  recipe.cluster = tiling.pair * tiling.split;
  recipe.packings = product.packings();
  return recipe;
}

bool multiplies(const Group& group) {
  return std::holds_alternative<Conv>(group.op) || std::holds_alternative<MatMul>(group.op);
}

}  // namespace

const Family wgmma_family{"wgmma", propose_tilings, write_tiling};

const Family mapped_family{"mapped", propose_tilings, write_tiling, [](std::span<const Group> groups) {
                             return groups.size() == 2 && std::holds_alternative<Identity>(groups[0].op) &&
                                    multiplies(groups[1]);
                           }};

const Family summed_family{"summed", propose_tilings, write_tiling, [](std::span<const Group> groups) {
                             return groups.size() == 2 && multiplies(groups[0]) && multiplies(groups[1]) &&
                                    std::ranges::count(groups[1].extras, groups[0].output.buffer, &View::buffer) > 0 &&
                                    !coincide(groups[0].output, groups[1].operands[0]);
                           }};

const Family followed_family{"followed", propose_tilings, write_tiling, [](std::span<const Group> groups) {
                               const Group& last = groups.back();
                               const Group& before = groups[groups.size() - 2];
                               return groups.size() <= 3 && multiplies(before) && multiplies(last) &&
                                      coincide(before.output, last.operands[0]);
                             }};

}  // namespace kiln::cuda
