// Two-dimensional convolutions with one channel to a group.
#include <algorithm>

#include "backend/cuda/codegen/family.h"
#include "backend/cuda/codegen/planar.h"
#include "backend/cuda/codegen/writer.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

constexpr int64_t depthwise_threads = 128;

std::vector<Proposal> propose_depthwise(const Site& site) {
  const Group& group = site.group;
  const Conv* conv = planar_conv(group);
  if (conv == nullptr || group.operands[1].shape[1] != 1 || group.output.shape[1] != conv->groups) return {};
  const int64_t taps = element_count(conv->window.size);
  const int64_t run = load_width(group.operands[0], {1});
  std::vector<Proposal> proposals;
  for (int64_t lanes = run; lanes >= 1 && (lanes >= 2 || proposals.empty()); lanes /= 2) {
    if (taps * lanes > 128) continue;
    for (const auto& [height, width] : std::to_array<std::array<int64_t, 2>>(
             {{1, 1}, {1, 2}, {2, 2}, {1, 4}, {2, 4}, {4, 4}, {1, 7}, {2, 7}, {4, 7}, {7, 7}, {4, 8}})) {
      const int64_t registers = (taps + height * width) * lanes;
      if (registers > 170 || height * width * taps * lanes > 2500) continue;
      const int64_t warps = divide_up(site(image_tiles(group, height, width)) * conv->groups / lanes, 32);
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
  out.line(strf("using Stored = {};", device_type(group.operands[0].dtype)));
  out.constants({{"columns", group.output.shape[1].value()}});
  out.window(std::get<Conv>(group.op).window);
  out.pointer("weights", 1, DType::f32);
  out.epilogue({0, 2, 3}, {1});
  const Dim threads = image_tiles(group, settings["height"], settings["width"]) *
                      (group.output.shape[1].value() / settings["channels"]);
  Recipe recipe = out.finish("conv_depthwise", ceil_div(threads, depthwise_threads), depthwise_threads);
  const View by_tap = with_axes(group.operands[1], {2, 3, 0});
  recipe.packings = {
      {by_tap, "f32", product(by_tap.shape).value() * sizeof(float), [](const Strided& from, std::byte* to) {
         copy_elements(from, {to, DType::f32, from.shape, dense_strides(from.shape)});
       }}};
  return recipe;
}

}  // namespace

const Family depthwise_family{"depthwise", propose_depthwise, write_depthwise};

}  // namespace kiln::cuda
