#include "runtime/layout.h"

#include <algorithm>

#include "optimize/lower.h"
#include "runtime/cache_hints.h"

namespace kiln::runtime {

Layout::Layout(const LoadedPlan& plan, const Stage& stage, Bindings sizes)
    : plan_(plan), stage_(stage), sizes_(std::move(sizes)) {
  const Schedule& schedule = plan.schedule;
  for (size_t number = stage.first_buffer; number < stage.end_buffer; ++number) {
    const Buffer& buffer = schedule.buffers[number];
    bytes_.push_back(element_count({buffer.elements.evaluate(sizes_), static_cast<int64_t>(size_of(buffer.dtype))}));
  }
  std::vector<Lifetime> blocks(bytes_.size());
  for (size_t number = stage.first_group; number < stage.end_group; ++number) {
    const Group& group = schedule.groups[number];
    const auto is_empty = [&](const View& view) { return element_count(evaluate(view.shape, sizes_)) == 0; };
    if (is_empty(group.output) && std::ranges::all_of(group.more_outputs, is_empty)) continue;
    const size_t now = steps_.size();
    const LoadedKernel& loaded = plan.kernel_for(number, sizes_);
    const Group& whole = loaded.chain ? *loaded.chain : group;
    number += loaded.pick.covers - 1;
    steps_.push_back({&whole, &loaded});
    blocks.push_back({loaded.kernel->scratch_bytes(sizes_), now, now});
    scratch_bytes_ = std::max(scratch_bytes_, blocks.back().bytes);
    for (const View* view : whole.views()) {
      if (schedule.buffers[view->buffer].role != Buffer::Role::activation || !whole.has_memory(*view)) continue;
      Lifetime& block = blocks[view->buffer - stage.first_buffer];
      block = {bytes_of(view->buffer), block.bytes == 0 ? now : block.first, now};
    }
  }
  arena_ = plan_arena(std::move(blocks));
}

std::vector<Arguments> Layout::arguments(std::byte* arena, const std::vector<std::byte*>& ports) const {
  std::vector<std::byte*> bases;
  for (const size_t offset : arena_.offsets) bases.push_back(arena + offset);
  auto address = ports.begin();
  for (const Stage::Link& link : stage_.inputs) bases[link.buffer - stage_.first_buffer] = *address++;
  for (const Stage::Link& link : stage_.outputs) bases[link.buffer - stage_.first_buffer] = *address++;
  const auto base_of = [&](const View& view) {
    const bool constant = plan_.schedule.buffers[view.buffer].role == Buffer::Role::constant;
    return constant ? plan_.constants[view.buffer] : bases[view.buffer - stage_.first_buffer];
  };

  std::vector<Arguments> all;
  for (const auto& [group, loaded] : steps_) {
    all.push_back(arguments_for(*group, *loaded->kernel, sizes_, base_of));
    all.back().scratch = bases[bytes_.size() + all.size() - 1];
  }
  if (!plan_.device->is_host()) add_cache_hints(*this, all);
  return all;
}

std::vector<LayerProfile> profile_steps(const Layout& layout, const std::vector<Arguments>& arguments, Device& device,
                                        Queue& queue) {
  // On a GPU one launch is lost in the cost of starting and timing it, so we take what further launches add.
  const int further = device.is_host() ? 0 : 8;
  constexpr int passes = 7;
  struct Timed {
    std::unique_ptr<Program> once, repeated;
    std::vector<double> samples;
  };
  std::vector<Timed> timed(arguments.size());
  for (size_t i = 0; i < timed.size(); ++i) {
    const Kernel& kernel = *layout.steps()[i].kernel->kernel;
    timed[i].once = record_repeats(queue, kernel, arguments[i], 1);
    if (further > 0) timed[i].repeated = record_repeats(queue, kernel, arguments[i], 1 + further);
  }
  // Each pass is a whole run, so that every layer sees its real inputs.
  const auto seconds = [&](Program& program) { return queue.seconds_for([&] { queue.run(program); }); };
  for (int pass = 0; pass < passes; ++pass) {
    for (Timed& each : timed) {
      const double once = seconds(*each.once);
      const double all = further > 0 ? seconds(*each.repeated) : once;
      each.samples.push_back(all > once ? (all - once) / further : all / (1 + further));
    }
  }

  std::vector<LayerProfile> layers;
  for (size_t i = 0; i < timed.size(); ++i) {
    const auto& [group, loaded] = layout.steps()[i];
    std::ranges::sort(timed[i].samples);
    const std::vector<Group> links = group->links();
    const auto title = [](const Group& link) {
      if (!std::holds_alternative<Identity>(link.op)) return std::string(name_of(link.op));
      return std::string(is_copy(link) ? "Copy" : "Map");
    };
    LayerProfile layer{group->origin,
                       join(links, "+", title),
                       loaded->pick.kernel,
                       {group->output.dtype, to_shape(arguments[i].output.shape)},
                       timed[i].samples[passes / 2],
                       group->flops(layout.sizes()),
                       group->bytes(layout.sizes())};
    // The last factor tells how a product is computed: a thin convolution may read FP32 and still multiply in FP16.
    Precision precision = group->precision;
    const auto multiplies_halves = [&](const Group& link) {
      return link.flops(layout.sizes()) > 0 && size_of(link.operands[1].dtype) == 2;
    };
    if (std::ranges::any_of(links, &Group::multiplies_bytes)) {
      precision = Precision::int8;
    } else if (std::ranges::any_of(links, multiplies_halves)) {
      precision = Precision::fp16;
    } else if (stored_as(precision) != DType::f32) {
      precision = Precision::tf32;
    }
    const Peak peak = device.peak(precision);
    layer.floor_seconds = std::max(peak.flops_per_second > 0 ? layer.flops / peak.flops_per_second : 0,
                                   peak.bytes_per_second > 0 ? layer.bytes / peak.bytes_per_second : 0);
    layers.push_back(std::move(layer));
  }
  return layers;
}

}  // namespace kiln::runtime
