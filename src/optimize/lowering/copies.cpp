#include "optimize/lowering/copies.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "optimize/lower.h"
#include "optimize/lowering/layouts.h"

namespace kiln::lowering {
namespace {

/// A view in a schedule. `slot` counts the group's inputs, then its output.
struct Access {
  size_t group = 0;
  size_t slot = 0;
  View* view = nullptr;
};

View& view_at(Group& group, size_t slot) {
  if (slot == group.input_count()) return group.output;
  return slot < group.operands.size() ? group.operands[slot] : group.extras[slot - group.operands.size()];
}

/// In order, leaving out those of group `except`.
std::vector<Access> accesses_of(Schedule& schedule, int buffer, size_t except) {
  std::vector<Access> accesses;
  for (size_t at = 0; at < schedule.groups.size(); ++at) {
    for (size_t slot = 0; at != except && slot <= schedule.groups[at].input_count(); ++slot) {
      View& view = view_at(schedule.groups[at], slot);
      if (view.buffer == buffer) accesses.push_back({at, slot, &view});
    }
  }
  return accesses;
}

/// In bytes, of the start of every contiguous run.
int64_t row_alignment(const View& view) {
  int64_t alignment = offset_alignment(view);
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (is_contiguous(view, axis)) continue;
    alignment = std::gcd(alignment, view.strides[axis].known_factor() * static_cast<int64_t>(size_of(view.dtype)));
  }
  return alignment;
}

/// Whether the group is as fast and as exact with `after` in the place of `before`.
bool tolerates(const Group& group, size_t slot, const View& before, const View& after) {
  if (slot == group.input_count()) return suits_output(group.op, after);
  if (after.dtype != before.dtype && size_of(after.dtype) <= size_of(before.dtype)) return false;
  if (std::holds_alternative<Identity>(group.op) || reads_as_it_lies(group.op, slot, after)) return true;
  for (int axis = 0; axis < before.rank(); ++axis) {
    if (is_contiguous(before, axis) && !is_contiguous(after, axis)) return false;
  }
  if (slot >= group.operands.size()) return true;
  if (order_wanted(group.op, slot, after)) return false;
  return !is_product(group.op) || (after.dtype == before.dtype && row_alignment(after) >= row_alignment(before));
}

/// Moves the copy's source, a whole buffer, to its destination.
bool move_source(Schedule& schedule, size_t copy) {
  const View& from = schedule.groups[copy].operands[0];
  const View& to = schedule.groups[copy].output;
  if (!covers(from, schedule.buffers[from.buffer].elements)) return false;
  std::vector<std::pair<View*, View>> moves;
  for (const Access& access : accesses_of(schedule, from.buffer, copy)) {
    std::optional<View> moved = relocated(*access.view, from, to);
    if (!moved || !tolerates(schedule.groups[access.group], access.slot, *access.view, *moved)) return false;
    moves.emplace_back(access.view, std::move(*moved));
  }
  for (auto& [view, moved] : moves) *view = std::move(moved);
  return true;
}

/// concat(a, f(b)) for the halves a and b of one tensor: a stays where it is, and f(b) takes the place of b if all
/// that reads b comes first.
bool share_buffer(Schedule& schedule, size_t copy) {
  const View& from = schedule.groups[copy].operands[0];
  const View& to = schedule.groups[copy].output;
  if (from.dtype != to.dtype || from.offset != to.offset ||
      schedule.buffers[from.buffer].elements != schedule.buffers[to.buffer].elements) {
    return false;
  }
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (from.shape[axis] != 1 && from.strides[axis] != to.strides[axis]) return false;
  }
  const std::vector<Access> earlier = accesses_of(schedule, from.buffer, copy);
  const std::vector<Access> later = accesses_of(schedule, to.buffer, copy);
  if (earlier.empty() || later.empty() || earlier.back().group >= later.front().group) return false;
  for (const Access& access : earlier) access.view->buffer = to.buffer;
  return true;
}

}  // namespace

void remove_copies(Schedule& schedule) {
  std::vector<bool> shared(schedule.buffers.size());
  for (const auto remove : {move_source, share_buffer}) {
    for (size_t at = 0; at < schedule.groups.size();) {
      const Group& group = schedule.groups[at];
      if (is_copy(group) && schedule.buffers[group.operands[0].buffer].role == Buffer::Role::activation &&
          !shared[group.operands[0].buffer] && !shared[group.output.buffer] && remove(schedule, at)) {
        // Once some of its elements are written twice, a buffer is left alone.
        if (remove == share_buffer) shared[group.output.buffer] = true;
        schedule.groups.erase(schedule.groups.begin() + static_cast<ptrdiff_t>(at));
      } else {
        ++at;
      }
    }
  }
}

void remove_unused(Schedule& schedule) {
  std::erase_if(schedule.groups, [](const Group& group) { return product(group.output.shape) == 0; });
  std::vector<Buffer> kept;
  std::vector<int> numbers(schedule.buffers.size(), -1);
  const auto keep = [&](int& buffer) {
    if (numbers[buffer] < 0) {
      numbers[buffer] = static_cast<int>(kept.size());
      kept.push_back(std::move(schedule.buffers[buffer]));
    }
    buffer = numbers[buffer];
  };
  for (Port& port : schedule.inputs) keep(port.buffer);
  for (Port& port : schedule.outputs) keep(port.buffer);
  for (Group& group : schedule.groups) {
    for (size_t slot = 0; slot <= group.input_count(); ++slot) keep(view_at(group, slot).buffer);
  }
  schedule.buffers = std::move(kept);
}

}  // namespace kiln::lowering
