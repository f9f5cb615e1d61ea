// Convolutions of few channels: alone, or with the convolution or the max pool that follows. See `patch.cuh`.
#include <algorithm>
#include <cstring>

#include "backend/cuda/codegen/family.h"
#include "backend/cuda/codegen/planar.h"
#include "backend/cuda/codegen/product.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

/// The sizes that `patch.cuh` derives, as the host needs them.
struct Layer {
  const Group* link;
  const Window* window;
  int64_t channels, columns;

  /// `fetched` if its input comes from memory.
  static std::optional<Layer> of(const Group& link, bool fetched) {
    const View& input = link.operands[0];
    if (const auto* pool = std::get_if<Pool>(&link.op)) {
      if (fetched || pool->kind != Pool::Kind::max || element_count(pool->window.size) > 25) return {};
      return Layer{&link, &pool->window, input.shape[1].value(), input.shape[1].value()};
    }
    const Conv* conv = planar_conv(link);
    if (conv == nullptr || conv->groups != 1 || !is_static(link.operands[1].shape) ||
        size_of(multiplied_type(link).value_or(DType::f32)) != 2) {
      return {};
    }
    const Layer layer{&link, &conv->window, link.operands[1].shape[1].value(), link.operands[1].shape[0].value()};
    const bool vectors =
        size_of(input.dtype) == 2 && (!fetched || adjacent_run(input, {1}) == 8) && layer.channels <= 96;
    return (layer.thin() || vectors) && layer.columns <= 144 && layer.steps() <= 40 ? std::optional(layer)
                                                                                    : std::nullopt;
  }

  bool pools() const { return std::holds_alternative<Pool>(link->op); }
  bool thin() const { return channels <= 4; }
  int64_t width() const { return round_up(columns, 16) % 32 == 0 ? 8 : 4; }
  int64_t tile_columns() const { return round_up(columns, 16); }
  int64_t padded_channels() const { return thin() ? 4 : channels; }
  int64_t depth() const { return element_count(window->size) * padded_channels(); }
  int64_t steps() const {
    return pools() ? 0 : thin() ? window->size[0] * divide_up(window->size[1], 4) : divide_up(depth(), 16);
  }
  int64_t weight_bytes() const { return steps() * tile_columns() * 32; }
  int64_t patch_bytes(int64_t pixels) const {
    return thin() ? round_up(8 * pixels, 128) + 32
                  : channels / 8 * (round_up(16 * pixels, 128) + (channels == 16 ? 64 : 32));
  }
  int64_t behind(int axis, int64_t results) const { return (results - 1) * window->stride[axis] + window->span(axis); }
};

struct Layers {
  std::optional<Layer> lead;
  Layer last;
  std::optional<size_t> held;  ///< The extra of the last layer that is its own input.

  static std::optional<Layers> of(const Group& group);
  const Layer& first() const { return lead ? *lead : last; }
  int64_t all_weight_bytes() const { return last.weight_bytes() + (lead ? lead->weight_bytes() : 0); }
  /// Whether the layer's weights are in registers.
  bool holds(const Layer& layer) const { return all_weight_bytes() <= 56 * 128 || layer.weight_bytes() <= 24 * 128; }
  int64_t held_bytes() const {
    return (holds(last) ? last.weight_bytes() : 0) + (lead && holds(*lead) ? lead->weight_bytes() : 0);
  }
  DType element() const { return first().link->operands[1].dtype; }
};

std::optional<Layers> Layers::of(const Group& group) {
  if (group.earlier.empty()) {
    const std::optional<Layer> last = std::holds_alternative<Conv>(group.op) ? Layer::of(group, true) : std::nullopt;
    return last ? std::optional(Layers{{}, *last}) : std::nullopt;
  }
  const Group& link = group.earlier[0];
  const std::optional<Layer> lead = Layer::of(link, true);
  const auto by_column = [](const View& extra) { return is_column_extra(extra, {0, 2, 3}); };
  if (!lead || !link.transient || !coincide(link.output, group.operands[0]) ||
      link.output.dtype != link.operands[1].dtype || lead->columns % 8 != 0 ||
      !std::ranges::all_of(link.extras, by_column) || link.epilogue.dtype() == DType::f64) {
    return {};
  }
  const std::optional<Layer> last = Layer::of(group, false);
  if (!last) return {};
  Layers layers{lead, *last};
  for (size_t i = 1; i < group.input_count(); ++i) {
    if (group.writer_of(group.input(i)) == nullptr) continue;
    const Window& window = *last->window;
    const auto centred = [&](int axis) {
      return window.stride[axis] == 1 && window.before[axis].is_constant() &&
             provably_at_most(window.before[axis], window.span(axis) - 1);
    };
    if (last->pools() || layers.held || i < group.operands.size() || !coincide(group.input(i), link.output) ||
        !centred(0) || !centred(1))
      return {};
    layers.held = i - group.operands.size();
  }
  return layers;
}

/// For each step and each 16 columns, the four registers that each lane gives to mma.
Packing fragment_weights(const Group& group, const Layer& layer) {
  const Operand weights = operand_of(group, *layer.link, 1);
  const DType element = weights.view.dtype;
  const auto fill = [element, channels = layer.channels, padded = layer.padded_channels(), depth = layer.depth(),
                     words = layer.weight_bytes() / 4, columns = layer.columns, tile_columns = layer.tile_columns(),
                     width = layer.width(), thin = layer.thin(),
                     taps = layer.window->size[1]](const Strided& from, std::byte* to) {
    const Tensor dense = dense_weights(from, element, channels, padded);
    for (int64_t word = 0; word < words; ++word) {
      const int64_t half = word % 2;
      const int64_t lane = word / 4 % 32;
      const int64_t column = column_fed_at(word / 128 * 16 % tile_columns + word / 2 % 2 * 8 + lane / 4, width);
      const int64_t step = word / (8 * tile_columns);
      const int64_t tap = step % divide_up(taps, 4) * 4 + lane % 4;
      const int64_t k =
          thin ? (step / divide_up(taps, 4) * taps + tap) * 4 + half * 2 : step * 16 + half * 8 + lane % 4 * 2;
      if (column >= columns || k >= depth || (thin && tap >= taps)) continue;
      std::memcpy(to + 4 * word, dense.bytes().data.get() + 2 * (column * depth + k), 4);
    }
  };
  return {with_axes(weights.view, {0, 2, 3, 1}), strf("fragments {}", name_of(element)),
          static_cast<size_t>(layer.weight_bytes()), fill, weights.pointer};
}

struct PatchTile {
  int64_t height, width, warps;

  /// Of the last layer's patch, and of that which is fetched.
  int64_t inner_pixels(const Layers& layers) const { return patch_pixels(*layers.last.window, height, width); }
  int64_t fetched_pixels(const Layers& layers) const {
    if (!layers.lead) return inner_pixels(layers);
    return patch_pixels(*layers.lead->window, layers.last.behind(0, height), layers.last.behind(1, width));
  }
  int64_t shared_bytes(const Layers& layers) const {
    const int64_t inner = layers.lead ? layers.last.patch_bytes(inner_pixels(layers)) : 0;
    return inner + 2 * layers.first().patch_bytes(fetched_pixels(layers)) + layers.all_weight_bytes() -
           layers.held_bytes();
  }
  /// How many blocks of 16 pixels a warp leads with at once: more share the weights, but may not divide the patch.
  int64_t lead_blocks(const Layers& layers) const {
    const auto cost = [&](int64_t blocks) {
      return divide_up(inner_pixels(layers), 16 * blocks * warps) *
             (4 * blocks + (layers.holds(layers.first()) ? 1 : 4));
    };
    int64_t best = 1;
    for (int64_t blocks = 2; blocks * layers.first().tile_columns() <= (layers.last.pools() ? 256 : 128) && blocks <= 5;
         ++blocks) {
      if (cost(blocks) < cost(best)) best = blocks;
    }
    return best;
  }
};

constexpr auto conv_tiles = std::to_array<PatchTile>({{4, 16, 4},
                                                      {8, 8, 4},
                                                      {8, 16, 4},
                                                      {16, 8, 4},
                                                      {4, 32, 4},
                                                      {8, 32, 4},
                                                      {16, 16, 4},
                                                      {8, 16, 8},
                                                      {8, 32, 8},
                                                      {16, 16, 8},
                                                      {16, 32, 4},
                                                      {14, 32, 4},
                                                      {20, 16, 4},
                                                      {8, 64, 8},
                                                      {16, 32, 8}});
constexpr auto pool_tiles = std::to_array<PatchTile>(
    {{4, 4, 4}, {4, 7, 4}, {4, 8, 4}, {7, 7, 4}, {7, 8, 4}, {8, 8, 4}, {7, 8, 8}, {8, 14, 8}, {8, 16, 8}});

std::optional<Proposal> weigh_patch(const Site& site, const Layers& layers, const PatchTile& tile) {
  const Layer& first = layers.first();
  const int64_t area = tile.height * tile.width;
  const int64_t last_sums = layers.last.pools() ? 0 : area * layers.last.tile_columns() / (32 * tile.warps);
  const int64_t sums = std::max(last_sums, layers.lead ? tile.lead_blocks(layers) * first.tile_columns() / 2 : 0);
  const int64_t bytes = tile.shared_bytes(layers);
  const int64_t turns =
      divide_up(tile.fetched_pixels(layers) * (first.thin() ? 1 : first.channels / 8), 32 * tile.warps);
  if (sums > 128 || bytes > site.chip.shared_bytes || turns > (first.thin() ? 14 : 24)) return {};
  const int64_t registers =
      std::min<int64_t>(255, sums + 60 + layers.held_bytes() / 128 + (first.thin() ? 3 * turns : 0));
  const int64_t resident = std::min(site.resident_with(bytes), 2048 / (tile.warps * round_up(registers, 8)));

  const auto layer_cycles = [&](const Layer& layer, int64_t pixels, int64_t batches) {
    const double columns = real(layer.tile_columns());
    // Each step reads its pixels, and each warp its weights, from shared memory at 128 bytes a cycle.
    const double step = std::max(real(pixels) * columns * 32 / (site.chip.sm / 10 == 9 ? 2400 : 1000),
                                 real(pixels) / 4 + (layers.holds(layer) ? 0 : real(batches) * columns / 4));
    return real(layer.steps()) * step + real(pixels) * columns * Site{*layer.link, site.chip}.epilogue_cost() / 110;
  };
  double cycles = layer_cycles(layers.last, area, tile.warps) + real(turns * tile.warps) * 8 + 900.0 / real(resident);
  if (layers.lead) {
    const int64_t batch = 16 * tile.lead_blocks(layers);
    const int64_t batches = round_up(divide_up(tile.inner_pixels(layers), batch), tile.warps);
    cycles += layer_cycles(first, batches * batch, batches) + 300.0 / real(resident);
  }
  const double busy = site.seconds_in_waves(site(image_tiles(site.group, tile.height, tile.width)), cycles);
  return Proposal{{{"height", tile.height}, {"width", tile.width}, {"warps", tile.warps}, {"resident", resident}},
                  Site::launch_seconds + 0.5e-6 + std::max(busy, site.memory_seconds()) + 0.1 * busy};
}

std::vector<Proposal> propose_patch(const Site& site) {
  const std::optional<Layers> layers = Layers::of(site.group);
  if (!layers) return {};
  std::vector<Proposal> proposals;
  for (const PatchTile& tile : layers->last.pools() ? std::span<const PatchTile>(pool_tiles) : conv_tiles) {
    if (auto proposal = weigh_patch(site, *layers, tile)) proposals.push_back(*proposal);
  }
  return likeliest(std::move(proposals), layers->lead ? 7 : 5, 1.4);
}

Recipe write_patch(const Group& group, const Chip& chip, const Settings& settings) {
  const std::optional<Layers> layers = Layers::of(group);
  if (!layers) fail_internal("a patch kernel was chosen for a group that it does not suit");
  const PatchTile tile{settings["height"], settings["width"], settings["warps"]};
  const bool pools = layers->last.pools();
  const int64_t minus_infinities = layers->element() == DType::f16 ? 0xfc00fc00 : 0xff80ff80;
  KernelWriter out(group, KernelWriter::Scope::guarded);
  out.constants({{"tile_height", tile.height},
                 {"tile_width", tile.width},
                 {"columns", layers->last.columns},
                 {"lead_blocks", tile.lead_blocks(*layers)}});
  out.line(strf("using Element = {};\nconstexpr u32 padding_word = {};\n#define CHAINED {}\n#define ADDS_PATCH {}",
                device_type(layers->element()), pools ? minus_infinities : 0, layers->lead ? 1 : 0,
                layers->held ? 1 : 0));
  std::vector<Packing> packings;
  const auto write_layer = [&](const Layer& layer) {
    const Group& link = *layer.link;
    out.line(strf("using Stored = {};", device_type(link.operands[0].dtype)));
    out.constants({{"tile_columns", layer.tile_columns()},
                   {"width", layer.width()},
                   {"channels", layer.channels},
                   {"thin", layer.thin() ? 1 : 0},
                   {"holds_weights", layers->holds(layer) ? 1 : 0}});
    out.window(*layer.window, operand_of(group, link, 0), link.output.shape);
    if (layer.pools()) return;
    out.pointer("weights", packings.emplace_back(fragment_weights(group, layer)).pointer, layers->element());
    if (&link != &group) out.epilogue(Finish::of(group, link), {0, 2, 3}, {1});
  };
  if (layers->lead) out.scope("Lead", [&] { write_layer(layers->first()); });
  out.scope("Last", [&] { write_layer(layers->last); });
  Finish finish = Finish::of(group, group);
  finish.held = layers->held;
  out.epilogue(finish, {0, 2, 3}, {1});
  const Dim blocks = min(image_tiles(group, tile.height, tile.width), chip.multiprocessors * settings["resident"]);
  Recipe recipe = out.finish(pools ? "pool_patch" : "conv_patch", blocks, 32 * tile.warps, settings["resident"]);
  recipe.shared_bytes = tile.shared_bytes(*layers);
  recipe.packings = std::move(packings);
  return recipe;
}

template <class Last>
bool follows_conv(std::span<const Group> groups) {
  return groups.size() == 2 && std::holds_alternative<Conv>(groups[0].op) &&
         std::holds_alternative<Last>(groups[1].op) && coincide(groups[0].output, groups[1].operands[0]);
}

}  // namespace

const Family patch_family{"patch", propose_patch, write_patch};
const Family paired_family{"paired", propose_patch, write_patch, follows_conv<Conv>};
const Family pooled_family{"pooled", propose_patch, write_patch, follows_conv<Pool>};

}  // namespace kiln::cuda
