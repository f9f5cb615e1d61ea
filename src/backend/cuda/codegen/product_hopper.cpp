// The wgmma kernel: when it applies, which tiles are worth timing, and its tensor map and packed weights.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/cuda/codegen/family.h"
#include "backend/cuda/codegen/product.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

constexpr int64_t widest_tile = 256;

/// A product that TMA can feed.
struct Problem {
  Product product;
  DType element;
  int64_t row_bytes;  ///< Of a tile: the depth of one step.
  int64_t steps_per_tap;

  int64_t step_depth() const { return row_bytes / static_cast<int64_t>(size_of(element)); }
  int64_t steps() const { return product.taps * steps_per_tap; }
  int64_t padded_columns() const { return round_up(product.columns.value(), 32); }
};

bool suits_im2col(const Window& window) {
  if (window.rank() != 2) return false;
  for (int axis = 0; axis < 2; ++axis) {
    // The corners of the window's box are 8-bit fields.
    const bool small = provably_at_most(max(window.before[axis], window.after[axis]), 127) && window.span(axis) <= 128;
    if (!small || window.stride[axis] > 8) return false;
  }
  return true;
}

std::optional<Problem> problem_of(const Group& group) {
  const std::optional<Product> product = Product::of(group);
  const std::optional<DType> element = product ? multiplied_type(group) : std::nullopt;
  if (!product || !element || !product->has_constant_weights() || product->batches != 1 || product->transposed)
    return {};
  const View& input = group.operands[0];
  if (input.dtype != *element || (*element == DType::f32 && group.precision == Precision::fp32)) return {};
  const auto size = static_cast<int64_t>(size_of(*element));
  if (!product->channels.is_constant() || adjacent_run(input, product->left.columns) * size < 16) return {};
  const std::vector<Extent> rows = merged_axes(input, product->row_axes);
  if (std::ranges::any_of(rows, [](const Extent& row) { return !provably_at_most(1, row.stride); })) return {};
  if (product->window != nullptr ? !suits_im2col(*product->window) : rows.size() > 1) return {};

  // Long rows take fewer steps, but the last step of each tap is filled up with zeros.
  const int64_t bytes = product->channels.value() * size;
  const int64_t row_bytes = bytes <= 32 ? 32 : round_up(bytes, 128) * 5 > round_up(bytes, 64) * 6 ? 64 : 128;
  return Problem{*product, *element, row_bytes, divide_up(bytes, row_bytes)};
}

struct Tiling {
  int64_t rows, columns, team_size, teams;
  int64_t resident = 1, pair = 1, split = 1, stages = 0;

  int64_t sums() const { return rows * columns / (128 * team_size); }
  /// Two consumers of many sums take the registers of a whole producer warpgroup.
  bool moves_registers() const { return teams * team_size > 1 && sums() > 64; }
  int64_t threads() const { return 128 * teams * team_size + (moves_registers() ? 128 : 32); }
  int64_t stage_bytes(const Problem& problem) const { return (rows + columns) * problem.row_bytes; }
  int64_t other_bytes() const { return 512 + (split > 1 ? round_up(rows * columns / 256, split) * 1024 : 0); }
  Dim tiles(const Problem& problem) const {
    return ceil_div(problem.product.rows, rows * pair) * pair * ceil_div(problem.product.columns, columns);
  }
};

/// The numbers are a least-squares fit to 2,600 timings of real layers on an H100.
double estimate(const Site& site, const Problem& problem, const Tiling& tiling) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double rounds = real(divide_up(site(tiling.tiles(problem)) * tiling.split, site.chip.multiprocessors));
  const double steps = real(divide_up(problem.steps(), tiling.split));
  const double sharing = std::min(rounds, real(tiling.resident));

  // A wgmma of 64 x N takes N / 2 cycles, unless reading its operands at 128 bytes a cycle takes longer.
  const double columns = real(tiling.columns);
  const double multiplying =
      0.78 * real(tiling.rows * problem.row_bytes / 2048) * std::max(columns / 2, 16 + columns / 4);
  const double fetching = real((tiling.rows + tiling.columns / tiling.pair) * problem.row_bytes) / 89;
  const double waiting = steps * rounds > real(tiling.stages) ? 344 / real(tiling.stages - 1) / sharing : 0;
  const double main =
      steps * (std::max({multiplying, fetching, waiting}) + 0.2 * fetching + 68 / sharing / real(tiling.team_size));
  const double area = real(tiling.rows * tiling.columns);
  const double finishing = area / real(tiling.split) * (site.epilogue_cost() + 7) / 210;
  const double exchanging = tiling.split > 1 ? 1160 + area / 5 : 0;
  const bool overlaps = rounds > 1 && (tiling.teams > 1 || tiling.resident > 1);
  const double cycles =
      overlaps ? rounds * (std::max(main, (main + finishing) / 2) + std::min(main, finishing) / 2) + finishing / 2
               : rounds * (main + finishing + exchanging);
  const double busy = (cycles + (tiling.pair > 1 ? 2800 : 0)) / Site::clock;
  return Site::launch_seconds + std::max(busy, site.memory_seconds()) + 0.3 * std::min(busy, site.memory_seconds());
}

std::vector<Tiling> tilings(const Site& site, const Problem& problem) {
  const int64_t processors = site.chip.multiprocessors;
  std::vector<Tiling> found;
  for (const int64_t columns : {32, 64, 96, 128, 160, 192, 256}) {
    if (columns >= problem.padded_columns() + 32) break;
    for (const Tiling& shape : std::to_array<Tiling>({{64, columns, 1, 1},
                                                      {128, columns, 1, 1},
                                                      {128, columns, 2, 1},
                                                      {256, columns, 2, 1},
                                                      {64, columns, 1, 2},
                                                      {128, columns, 1, 2}})) {
      const int64_t tiles = site(shape.tiles(problem));
      const bool single = shape.teams * shape.team_size == 1;
      if (shape.sums() > (single ? 128 : 192) || (shape.teams > 1 && tiles <= processors)) continue;
      if (shape.rows > 64 && site(problem.product.rows) <= shape.rows / 2) continue;
      const int64_t most_resident = !single              ? (shape.sums() <= 32 ? 2 : 1)
                                    : shape.sums() <= 64 ? 3
                                    : shape.sums() <= 96 ? 2
                                                         : 1;
      for (Tiling tiling = shape; tiling.resident <= most_resident; ++tiling.resident) {
        if (tiling.resident > 2 && tiles <= 2 * processors) break;
        for (const int64_t split : {1, 2, 3, 4, 6, 8}) {
          if (split > 1 && (tiles * split > processors || problem.steps() < 2 * split || shape.sums() > 64)) break;
          tiling.split = split;
          found.push_back(tiling);
        }
      }
      if (!single && columns >= 96 && 2 * tiles > processors && site(problem.product.rows) > shape.rows) {
        found.push_back(shape);
        found.back().pair = 2;
      }
    }
  }
  return found;
}

std::vector<Proposal> propose(const Site& site) {
  const std::optional<Problem> problem = site.chip.sm == 90 ? problem_of(site.group) : std::nullopt;
  if (!problem) return {};
  std::vector<Proposal> proposals;
  for (Tiling tiling : tilings(site, *problem)) {
    // Each block also takes 1 KB of the multiprocessor's shared memory for the system.
    const int64_t room = (site.chip.shared_bytes + 1024) / tiling.resident - 1024 - tiling.other_bytes();
    const int64_t rounds = divide_up(site(tiling.tiles(*problem)), site.chip.multiprocessors * tiling.resident);
    const int64_t wanted = std::max<int64_t>(2, divide_up(problem->steps(), tiling.split) * rounds);
    tiling.stages = std::min<int64_t>({room / tiling.stage_bytes(*problem), wanted, 12});
    if (tiling.stages < std::min<int64_t>(wanted, 3)) continue;
    // If all the stages that it can use leave room anyway, this is the tiling with more blocks resident.
    const bool roomy =
        2 * (tiling.stages * tiling.stage_bytes(*problem) + tiling.other_bytes() + 1024) <= site.chip.shared_bytes;
    if (tiling.resident == 1 && roomy && tiling.teams * tiling.team_size == 1 && tiling.sums() <= 96) continue;
    proposals.push_back({{{"m", tiling.rows},
                          {"n", tiling.columns},
                          {"team", tiling.team_size},
                          {"teams", tiling.teams},
                          {"resident", tiling.resident},
                          {"pair", tiling.pair},
                          {"split", tiling.split},
                          {"stages", tiling.stages}},
                         estimate(site, *problem, tiling)});
  }
  return likeliest(std::move(proposals), 14, 1.3);
}

/// The instruction, whose operand list grows with the tile.
std::string wgmma_function(DType element, int64_t columns) {
  const int64_t count = columns / 2;
  const Ints sums = axes_between(0, count);
  const bool half = element != DType::f32;
  return strf(R"code(DEVICE void wgmma(float (&d)[{0}], u64 a, u64 b, int adds) {{
  asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{1}, 0; wgmma.mma_async.sync.aligned.m64n{2}{3} "
               "{{{4}}}, %{0}, %{5}, p, 1, 1{6}; }}" : {7} : "l"(a), "l"(b), "r"(adds));
}})code",
              count, count + 2, columns, half ? strf("k16.f32.{0}.{0}", name_of(element)) : "k8.f32.tf32.tf32",
              join(sums, ", ", [](int64_t i) { return strf("%{}", i); }), count + 1, half ? ", 0, 0" : "",
              join(sums, ", ", [](int64_t i) { return strf("\"+f\"(d[{}])", i); }));
}

/// wgmma drops the low bits of a TF32 operand; rounding them first halves the error.
void round_to_tf32(std::byte* to, size_t bytes) {
  for (size_t at = 0; at < bytes; at += 4) {
    uint32_t bits = 0;
    std::memcpy(&bits, to + at, 4);
    if ((bits & 0x7fffffff) < 0x7f7ff000) bits = (bits + 0x1000) & ~0x1fffU;
    std::memcpy(to + at, &bits, 4);
  }
}

/// [step][column][row_bytes], as the tensor cores want it in shared memory. It suits tiles of any width: one that
/// passes the last column reads on into the next step, for results that are never stored.
Packing swizzled_weights(const Problem& problem) {
  const int64_t row_bytes = problem.row_bytes;
  const int64_t padded = problem.padded_columns();
  const auto bytes = static_cast<size_t>((problem.steps() * padded + widest_tile) * row_bytes);
  return {problem.product.right.view, strf("wgmma {} {}", name_of(problem.element), row_bytes), bytes,
          [=](const Strided& from, std::byte* to) {
            const Tensor dense = dense_weights(from, problem.element, problem.product.channels.value(),
                                               problem.steps_per_tap * problem.step_depth());
            const std::byte* source = dense.bytes().data.get();
            for (int64_t place = 0; place < padded; ++place) {
              const int64_t column = column_fed_at(place, 8);
              for (int64_t at = 0; column < problem.product.columns.value() && at < problem.steps() * row_bytes;
                   at += 16) {
                const int64_t plain = (at / row_bytes * padded + place) * row_bytes + at % row_bytes;
                const int64_t swizzled = plain ^ (plain / 128 % (row_bytes / 16) * 16);
                std::memcpy(to + swizzled, source + column * problem.steps() * row_bytes + at, 16);
              }
            }
            if (problem.element == DType::f32) round_to_tf32(to, bytes);
          }};
}

TensorMap encode_left(const Problem& problem, int64_t tile_rows, const Arguments& arguments) {
  const Product& product = problem.product;
  const Strided& input = arguments.inputs[0];
  const auto size = static_cast<int64_t>(size_of(problem.element));
  const auto element = problem.element == DType::f32   ? TensorMap::Element::tf32
                       : problem.element == DType::f16 ? TensorMap::Element::f16
                                                       : TensorMap::Element::bf16;
  const auto swizzle = problem.row_bytes == 128  ? TensorMap::Swizzle::bytes_128
                       : problem.row_bytes == 64 ? TensorMap::Swizzle::bytes_64
                                                 : TensorMap::Swizzle::bytes_32;
  const auto depth = static_cast<uint32_t>(problem.step_depth());
  std::vector<uint64_t> sizes{static_cast<uint64_t>(product.channels.value())};
  std::vector<uint64_t> strides;
  const auto add_axis = [&](int64_t count, int64_t stride) {
    // The stride of an axis of one element may be anything, but the driver wants a likely one.
    const uint64_t inner = strides.empty() ? sizes[0] * size : strides.back() * sizes.back();
    strides.push_back(count == 1 ? inner : stride * size);
    sizes.push_back(count);
  };

  TensorMap map{};
  if (product.window == nullptr) {
    const std::vector<Extent> rows = merged_axes(product.left.view, product.row_axes);
    add_axis(product.rows.evaluate(arguments.sizes), rows.empty() ? 0 : rows[0].stride.evaluate(arguments.sizes));
    const std::array<uint32_t, 2> box{depth, static_cast<uint32_t>(tile_rows)};
    const std::array<uint32_t, 2> steps{1, 1};
    check(driver().tensor_map_encode_tiled(&map, element, 2, input.data, sizes.data(), strides.data(), box.data(),
                                           steps.data(), TensorMap::Interleave::none, swizzle,
                                           TensorMap::L2Promotion::bytes_128, TensorMap::Fill::zero),
          "describe a matrix to the copy engine");
    return map;
  }
  const Window& window = *product.window;
  std::array<int, 2> lower{}, upper{};
  std::array<uint32_t, 4> steps{1, 1, 1, 1};
  for (int i = 0; i < 2; ++i) {  // The driver counts axes from the innermost.
    const int axis = 1 - i;
    add_axis(input.shape[axis + 2], input.strides[axis + 2]);
    lower[i] = static_cast<int>(-window.before[axis].evaluate(arguments.sizes));
    upper[i] = static_cast<int>(window.after[axis].evaluate(arguments.sizes) - (window.span(axis) - 1));
    steps[i + 1] = static_cast<uint32_t>(window.stride[axis]);
  }
  add_axis(input.shape[0], input.strides[0]);
  check(driver().tensor_map_encode_im2col(&map, element, 4, input.data, sizes.data(), strides.data(), lower.data(),
                                          upper.data(), depth, static_cast<uint32_t>(tile_rows), steps.data(),
                                          TensorMap::Interleave::none, swizzle, TensorMap::L2Promotion::bytes_128,
                                          TensorMap::Fill::zero),
        "describe an image to the copy engine");
  return map;
}

Recipe write(const Group& group, const Chip& chip, const Settings& settings) {
  const std::optional<Problem> found = problem_of(group);
  if (!found) fail_internal("wgmma was chosen for a group that it does not suit");
  const Problem& problem = *found;
  const Product& product = problem.product;
  const Tiling tiling{settings["m"],        settings["n"],    settings["team"],  settings["teams"],
                      settings["resident"], settings["pair"], settings["split"], settings["stages"]};
  KernelWriter out(group, KernelWriter::Scope::guarded);
  out.line(strf("using Element = {};", device_type(problem.element)));
  out.constants({{"tile_rows", tiling.rows},
                 {"tile_columns", tiling.columns},
                 {"team_size", tiling.team_size},
                 {"teams", tiling.teams},
                 {"pair", tiling.pair},
                 {"split", tiling.split},
                 {"stages", tiling.stages},
                 {"moves_registers", tiling.moves_registers() ? 1 : 0},
                 {"extras_ahead", tiling.sums() > 160   ? 2
                                  : tiling.sums() > 128 ? 4
                                                        : 8},
                 {"row_bytes", problem.row_bytes},
                 {"taps", product.taps},
                 {"steps_per_tap", problem.steps_per_tap},
                 {"padded_columns", problem.padded_columns()}});
  out.line(strf("#define WINDOWED {}", product.window != nullptr ? 1 : 0));
  out.size("rows", product.rows);
  out.size("columns", product.columns);
  out.pointer("weights", 1, problem.element);
  if (product.window != nullptr) out.window(*product.window);
  out.epilogue(product.row_axes, product.column_axes);
  out.line(wgmma_function(problem.element, tiling.columns));
  out.tensor_map(
      [problem, rows = tiling.rows](const Arguments& arguments) { return encode_left(problem, rows, arguments); });

  const Dim tiles = tiling.tiles(problem);
  const Dim blocks = tiling.split > 1 ? tiles * tiling.split
                                      : min(tiles, chip.multiprocessors / tiling.pair * tiling.pair * tiling.resident);
  Recipe recipe = out.finish("product_wgmma", blocks, tiling.threads(), tiling.resident);
  recipe.shared_bytes = tiling.stages * tiling.stage_bytes(problem) + tiling.other_bytes();
  recipe.cluster = tiling.pair * tiling.split;
  recipe.packing = swizzled_weights(problem);
  return recipe;
}

}  // namespace

const Family wgmma_family{"wgmma", propose, write};

}  // namespace kiln::cuda
