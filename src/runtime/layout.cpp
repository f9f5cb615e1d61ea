#include "runtime/layout.h"

#include <algorithm>

#include "runtime/arguments.h"
#include "runtime/cache_hints.h"

namespace kiln::runtime {

Layout::Layout(const LoadedPlan& plan, const Stage& stage, Bindings sizes)
    : plan_(plan), stage_(stage), sizes_(std::move(sizes)) {
  const Schedule& schedule = plan.schedule;
  for (size_t number = stage.first_buffer; number < stage.end_buffer; ++number) {
    const Buffer& buffer = schedule.buffers[number];
    bytes_.push_back(byte_count(buffer.dtype, {buffer.elements.evaluate(sizes_)}));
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

}  // namespace kiln::runtime
