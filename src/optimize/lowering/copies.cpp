#include "optimize/lowering/copies.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "optimize/lower.h"
#include "optimize/lowering/layouts.h"

namespace kiln::lowering {
namespace {

/// Keeps a chain of Concats linear, in which each view would move once for every link. Among so many kernels, one more
/// copy does not show.
constexpr size_t most_moved_views = 256;

/// A view in a schedule. `slot` counts the group's inputs, then its outputs.
struct Access {
  size_t group = 0;
  size_t slot = 0;
  View* view = nullptr;
};

size_t slot_count(const Group& group) { return group.input_count() + 1 + group.more_outputs.size(); }

View& view_at(Group& group, size_t slot) {
  if (slot > group.input_count()) return group.more_outputs[slot - group.input_count() - 1];
  if (slot == group.input_count()) return group.output;
  return slot < group.operands.size() ? group.operands[slot] : group.extras[slot - group.operands.size()];
}

/// The views of each buffer, kept up to date while they move.
class Accesses {
 public:
  explicit Accesses(Schedule& schedule) : by_buffer_(schedule.buffers.size()), removed_(schedule.groups.size()) {
    for (size_t at = 0; at < schedule.groups.size(); ++at) {
      for (size_t slot = 0; slot < slot_count(schedule.groups[at]); ++slot) {
        View& view = view_at(schedule.groups[at], slot);
        by_buffer_[view.buffer].push_back({at, slot, &view});
      }
    }
  }

  bool are_few(int buffer) const { return by_buffer_[buffer].size() <= most_moved_views; }

  /// In no order, leaving out those of group `except`.
  std::vector<Access> of(int buffer, size_t except) const {
    std::vector<Access> found = by_buffer_[buffer];
    std::erase_if(found, [&](const Access& access) { return access.group == except || removed_[access.group]; });
    return found;
  }

  /// Once the other views of the copy's source have moved to its destination.
  void remove_copy(size_t copy, int from, int to) {
    removed_[copy] = true;
    for (const Access& access : of(from, copy)) by_buffer_[to].push_back(access);
    by_buffer_[from] = std::vector<Access>();
  }
  bool is_removed(size_t group) const { return removed_[group]; }

 private:
  std::vector<std::vector<Access>> by_buffer_;
  std::vector<bool> removed_;
};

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
  if (std::holds_alternative<Plugin>(group.op)) return after.dtype == before.dtype && is_plain(after);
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
bool move_source(Schedule& schedule, const Accesses& accesses, size_t copy) {
  const View& from = schedule.groups[copy].operands[0];
  const View& to = schedule.groups[copy].output;
  if (!covers(from, schedule.buffers[from.buffer].elements)) return false;
  std::vector<std::pair<View*, View>> moves;
  for (const Access& access : accesses.of(from.buffer, copy)) {
    std::optional<View> moved = relocated(*access.view, from, to);
    if (!moved || !tolerates(schedule.groups[access.group], access.slot, *access.view, *moved)) return false;
    moves.emplace_back(access.view, std::move(*moved));
  }
  for (auto& [view, moved] : moves) *view = std::move(moved);
  return true;
}

/// concat(a, f(b)) for the halves a and b of one tensor: a stays where it is, and f(b) takes the place of b if all
/// that reads b comes first.
bool share_buffer(Schedule& schedule, const Accesses& accesses, size_t copy) {
  const View& from = schedule.groups[copy].operands[0];
  const View& to = schedule.groups[copy].output;
  if (!accesses.are_few(to.buffer) || from.dtype != to.dtype || from.offset != to.offset ||
      schedule.buffers[from.buffer].elements != schedule.buffers[to.buffer].elements) {
    return false;
  }
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (from.shape[axis] != 1 && from.strides[axis] != to.strides[axis]) return false;
  }
  const std::vector<Access> earlier = accesses.of(from.buffer, copy);
  const std::vector<Access> later = accesses.of(to.buffer, copy);
  if (earlier.empty() || later.empty()) return false;
  if (std::ranges::max(earlier, {}, &Access::group).group >= std::ranges::min(later, {}, &Access::group).group)
    return false;
  for (const Access& access : earlier) access.view->buffer = to.buffer;
  return true;
}

}  // namespace

void remove_copies(Schedule& schedule) {
  std::vector<bool> shared(schedule.buffers.size());
  Accesses accesses(schedule);
  for (const auto remove : {move_source, share_buffer}) {
    for (size_t at = 0; at < schedule.groups.size(); ++at) {
      const Group& group = schedule.groups[at];
      if (accesses.is_removed(at) || !is_copy(group)) continue;
      const int from = group.operands[0].buffer;
      const int to = group.output.buffer;
      if (schedule.buffers[from].role != Buffer::Role::activation || shared[from] || shared[to]) continue;
      if (!accesses.are_few(from) || !remove(schedule, accesses, at)) continue;
      // Once some of its elements are written twice, a buffer is left alone.
      if (remove == share_buffer) shared[to] = true;
      accesses.remove_copy(at, from, to);
    }
  }
  const Group* first = schedule.groups.data();
  std::erase_if(schedule.groups, [&](const Group& group) { return accesses.is_removed(&group - first); });
}

void remove_unused(Schedule& schedule) {
  std::erase_if(schedule.groups, [](const Group& group) {
    const auto is_empty = [](const View& view) { return product(view.shape) == 0; };
    return is_empty(group.output) && std::ranges::all_of(group.more_outputs, is_empty);
  });
  std::vector<Buffer> kept;
  kept.reserve(schedule.buffers.size());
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
    for (size_t slot = 0; slot < slot_count(group); ++slot) keep(view_at(group, slot).buffer);
  }
  schedule.buffers = std::move(kept);
}

}  // namespace kiln::lowering
