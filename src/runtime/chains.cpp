#include "runtime/chains.h"

#include <algorithm>
#include <span>

#include "optimize/lowering/views.h"

namespace kiln::runtime {

Chains::Chains(const Schedule& schedule) : schedule_(schedule), last_readers_(schedule.buffers.size()) {
  for (size_t number = 0; number < schedule.groups.size(); ++number) {
    const Group& group = schedule.groups[number];
    for (size_t i = 0; i < group.input_count(); ++i) last_readers_[group.input(i).buffer] = number;
  }
}

std::optional<Group> Chains::starting_at(size_t first, size_t count) const {
  if (count < 2 || first + count > schedule_.groups.size()) return std::nullopt;
  const std::span groups = std::span(schedule_.groups).subspan(first, count);
  for (size_t link = 0; link + 1 < count; ++link) {
    const View& output = groups[link].output;
    const auto reads = [&](const Group& later) {
      return std::ranges::count(later.operands, output.buffer, &View::buffer) +
                 std::ranges::count(later.extras, output.buffer, &View::buffer) >
             0;
    };
    if (std::ranges::none_of(groups.subspan(link + 1), reads) ||
        !lowering::covers(output, schedule_.buffers[output.buffer].elements)) {
      return std::nullopt;
    }
  }
  // A group may write over what an earlier one has finished with, but within one kernel nothing has finished.
  for (size_t link = 1; link < count; ++link) {
    const auto touches = [&](const Group& earlier) {
      return std::ranges::count(earlier.views(), groups[link].output.buffer, &View::buffer) > 0;
    };
    if (std::ranges::any_of(groups.first(link), touches)) return std::nullopt;
  }
  Group chain = groups.back();
  chain.origin = {};
  for (const Group& group : groups) chain.origin = merged(chain.origin, group.origin);
  for (const Group& group : groups.first(count - 1)) {
    const int buffer = group.output.buffer;
    chain.earlier.emplace_back(group).transient =
        schedule_.buffers[buffer].role == Buffer::Role::activation && last_readers_[buffer] < first + count;
  }
  return chain;
}

}  // namespace kiln::runtime
