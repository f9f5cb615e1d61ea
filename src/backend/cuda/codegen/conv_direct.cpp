// Two-dimensional convolutions that are too thin for an implicit GEMM: few channels, or one channel to a group.
#include <algorithm>
#include <cstring>

#include "backend/cuda/codegen/family.h"
#include "backend/cuda/codegen/product.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

const Conv* planar_conv(const Group& group) {
  const auto* conv = std::get_if<Conv>(&group.op);
  const bool suits =
      conv != nullptr && conv->window.rank() == 2 && group.operands[1].constant && group.result_dtype() == DType::f32;
  return suits ? conv : nullptr;
}

Dim tile_count(const Group& group, int64_t height, int64_t width) {
  const Shape& shape = group.output.shape;
  return shape[0] * ceil_div(shape[2], height) * ceil_div(shape[3], width);
}

/// Input pixels behind a tile of the output.
int64_t patch_pixels(const Window& window, int64_t height, int64_t width) {
  return ((height - 1) * window.stride[0] + window.span(0)) * ((width - 1) * window.stride[1] + window.span(1));
}

void write_common(KernelWriter& out, const Group& group, DType weights) {
  out.line(strf("using Stored = {};", device_type(group.operands[0].dtype)));
  out.constants({{"columns", group.output.shape[1].value()}});
  out.window(std::get<Conv>(group.op).window);
  out.pointer("weights", 1, weights);
  out.epilogue({0, 2, 3}, {1});
}

// patch

/// The sizes that `conv_patch.cuh` derives, as the host needs them.
struct Patch {
  int64_t channels, taps, columns;

  explicit Patch(const Group& group)
      : channels(group.operands[1].shape[1].value()),
        taps(element_count(std::get<Conv>(group.op).window.size)),
        columns(group.output.shape[1].value()) {}

  bool thin() const { return channels <= 4; }
  int64_t width() const { return round_up(columns, 16) % 32 == 0 ? 8 : 4; }
  int64_t tile_columns() const { return round_up(columns, 16); }
  int64_t padded_channels() const { return thin() ? 4 : channels; }
  int64_t steps() const { return divide_up(taps * padded_channels(), 16); }
  int64_t weight_bytes() const { return steps() * tile_columns() * 32; }
  int64_t shared_bytes(int64_t pixels) const {
    return weight_bytes() + 16 + 2 * round_up(pixels * (thin() ? 8 : ((channels / 8) | 1) * 16), 16);
  }
};

/// For each step and each 16 columns, the four registers that each lane gives to mma.
Packing fragment_weights(const Group& group, const Patch& patch) {
  const DType element = group.operands[1].dtype;
  return {with_axes(group.operands[1], {0, 2, 3, 1}), strf("fragments {}", name_of(element)),
          static_cast<size_t>(patch.weight_bytes()), [patch, element](const Strided& from, std::byte* to) {
            const Tensor dense = dense_weights(from, element, patch.channels, patch.padded_channels());
            const int64_t depth = patch.taps * patch.padded_channels();
            for (int64_t word = 0; word < patch.weight_bytes() / 4; ++word) {
              const int64_t half = word % 2;
              const int64_t lane = word / 4 % 32;
              const int64_t place = word / 128 * 16 % patch.tile_columns() + word / 2 % 2 * 8 + lane / 4;
              const int64_t column = column_fed_at(place, patch.width());
              const int64_t k = word / (8 * patch.tile_columns()) * 16 +
                                (patch.thin() ? lane % 4 * 4 + half * 2 : half * 8 + lane % 4 * 2);
              if (column < patch.columns && k < depth)
                std::memcpy(to + 4 * word, dense.bytes().data.get() + 2 * (column * depth + k), 4);
            }
          }};
}

std::vector<Proposal> propose_patch(const Site& site) {
  const Group& group = site.group;
  const Conv* conv = planar_conv(group);
  if (conv == nullptr || conv->groups != 1 || !group.output.shape[1].is_constant() ||
      multiplied_type(group).value_or(DType::f32) == DType::f32)
    return {};
  const Patch patch(group);
  const bool vectors = size_of(group.operands[0].dtype) == 2 && adjacent_run(group.operands[0], {1}) == 8;
  if (!(patch.thin() || (vectors && patch.channels <= 96)) || patch.columns > 144 || patch.steps() > 40) return {};

  std::vector<Proposal> proposals;
  for (const auto& [height, width, warps] : std::to_array<std::array<int64_t, 3>>({{4, 16, 4},
                                                                                   {8, 8, 4},
                                                                                   {8, 16, 4},
                                                                                   {16, 8, 4},
                                                                                   {4, 32, 4},
                                                                                   {8, 32, 4},
                                                                                   {16, 16, 4},
                                                                                   {8, 32, 8},
                                                                                   {16, 16, 8},
                                                                                   {8, 64, 8},
                                                                                   {16, 32, 8}})) {
    const int64_t sums = height * width * patch.tile_columns() / (32 * warps);
    const int64_t pixels = patch_pixels(conv->window, height, width);
    const int64_t bytes = patch.shared_bytes(pixels);
    const int64_t turns = divide_up(pixels * (patch.thin() ? 1 : patch.channels / 8), 32 * warps);
    if (sums > 128 || bytes > site.chip.shared_bytes || turns > (patch.thin() ? 12 : 24)) continue;
    const int64_t registers = std::min<int64_t>(255, sums + 72 + (patch.thin() ? 3 * turns : 0));
    const int64_t resident =
        std::min((site.chip.shared_bytes + 1024) / (bytes + 1024), 2048 / (warps * round_up(registers, 8)));
    const auto area = static_cast<double>(height * width);
    const auto columns = static_cast<double>(patch.tile_columns());
    // Each step reads its pixels, and each warp its weights, from shared memory at 128 bytes a cycle.
    const double step = std::max(area * columns * 32 / (site.chip.sm / 10 == 9 ? 2400 : 1000),
                                 area / 4 + static_cast<double>(warps) * columns / 4);
    const double cycles = static_cast<double>(patch.steps()) * step + area * columns * site.epilogue_cost() / 110 +
                          static_cast<double>(turns * warps) * 8 + 900.0 / static_cast<double>(resident);
    const double busy = site.seconds_in_waves(site(tile_count(group, height, width)), cycles);
    proposals.push_back({{{"height", height}, {"width", width}, {"warps", warps}, {"resident", resident}},
                         Site::launch_seconds + 0.5e-6 + std::max(busy, site.memory_seconds()) + 0.1 * busy});
  }
  return likeliest(std::move(proposals), 4, 1.4);
}

Recipe write_patch(const Group& group, const Chip& chip, const Settings& settings) {
  const Patch patch(group);
  KernelWriter out(group, KernelWriter::Scope::guarded);
  out.constants({{"tile_height", settings["height"]},
                 {"tile_width", settings["width"]},
                 {"tile_columns", patch.tile_columns()},
                 {"width", patch.width()},
                 {"channels", patch.channels},
                 {"thin", patch.thin() ? 1 : 0}});
  out.line(strf("using Element = {};", device_type(group.operands[1].dtype)));
  write_common(out, group, group.operands[1].dtype);
  const Dim blocks =
      min(tile_count(group, settings["height"], settings["width"]), chip.multiprocessors * settings["resident"]);
  Recipe recipe = out.finish("conv_patch", blocks, 32 * settings["warps"], settings["resident"]);
  recipe.shared_bytes =
      patch.shared_bytes(patch_pixels(std::get<Conv>(group.op).window, settings["height"], settings["width"]));
  recipe.packing = fragment_weights(group, patch);
  return recipe;
}

// depthwise

constexpr int64_t depthwise_threads = 128;

std::vector<Proposal> propose_depthwise(const Site& site) {
  const Group& group = site.group;
  const Conv* conv = planar_conv(group);
  if (conv == nullptr || group.operands[1].shape[1] != 1 || group.output.shape[1] != conv->groups) return {};
  const int64_t taps = element_count(conv->window.size);
  const int64_t run = std::min<int64_t>(adjacent_run(group.operands[0], {1}),
                                        16 / static_cast<int64_t>(size_of(group.operands[0].dtype)));
  std::vector<Proposal> proposals;
  for (int64_t lanes = run; lanes >= 1 && (lanes >= 2 || proposals.empty()); lanes /= 2) {
    if (taps * lanes > 128) continue;
    for (const auto& [height, width] : std::to_array<std::array<int64_t, 2>>(
             {{1, 1}, {1, 2}, {2, 2}, {1, 4}, {2, 4}, {4, 4}, {1, 7}, {2, 7}, {4, 7}, {7, 7}, {4, 8}})) {
      const int64_t registers = (taps + height * width) * lanes;
      if (registers > 170 || height * width * taps * lanes > 2500) continue;
      const int64_t warps = divide_up(site(tile_count(group, height, width)) * conv->groups / lanes, 32);
      const auto loads =
          static_cast<double>(std::min(patch_pixels(conv->window, height, width), height * width * taps));
      const double instructions =
          static_cast<double>(height * width * lanes) * (static_cast<double>(taps) + site.epilogue_cost()) +
          loads * (4 + 1.5 * static_cast<double>(lanes)) + static_cast<double>(taps * lanes) + 60;
      // Four schedulers, each of which needs a few warps to stay busy.
      const double cycles =
          instructions * std::max(3.0, static_cast<double>(divide_up(warps, 4 * site.chip.multiprocessors)) *
                                           (registers > 100 ? 1.5 : 1.2));
      proposals.push_back({{{"height", height}, {"width", width}, {"channels", lanes}},
                           Site::launch_seconds + 0.7 * site.memory_seconds() + cycles / Site::clock});
    }
  }
  return likeliest(std::move(proposals), 8, 1.6);
}

Recipe write_depthwise(const Group& group, const Chip& /*chip*/, const Settings& settings) {
  KernelWriter out(group, KernelWriter::Scope::guarded);
  out.constants(
      {{"tile_height", settings["height"]}, {"tile_width", settings["width"]}, {"width", settings["channels"]}});
  write_common(out, group, DType::f32);
  const Dim threads =
      tile_count(group, settings["height"], settings["width"]) * (group.output.shape[1].value() / settings["channels"]);
  Recipe recipe = out.finish("conv_depthwise", ceil_div(threads, depthwise_threads), depthwise_threads);
  const View by_tap = with_axes(group.operands[1], {2, 3, 0});
  recipe.packing = {by_tap, "f32", product(by_tap.shape).value() * sizeof(float),
                    [](const Strided& from, std::byte* to) {
                      copy_elements(from, {to, DType::f32, from.shape, dense_strides(from.shape)});
                    }};
  return recipe;
}

}  // namespace

const Family patch_family{"patch", propose_patch, write_patch};
const Family depthwise_family{"depthwise", propose_depthwise, write_depthwise};

}  // namespace kiln::cuda
