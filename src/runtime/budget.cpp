#include "runtime/budget.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "runtime/layout.h"

namespace kiln::runtime {
namespace {

size_t arena_bytes_at(const LoadedPlan& plan, const Bindings& sizes) {
  return Layout(plan, plan.schedule.stages[0], sizes).arena().bytes;
}

size_t port_bytes(const Schedule& schedule, const Bindings& sizes) {
  size_t total = 0;
  for (const std::vector<Port>* ports : {&schedule.inputs, &schedule.outputs}) {
    for (const Port& port : *ports) total += product(port.type.shape).evaluate(sizes) * size_of(port.type.dtype);
  }
  return total;
}

/// `fits` is asked about sizes of the arena.
std::string batch_advice(const LoadedPlan& plan, Bindings sizes, const std::function<bool(size_t)>& fits) {
  const std::vector<Port>& inputs = plan.schedule.inputs;
  const auto first = std::ranges::find_if(inputs, [](const Port& port) { return port.type.rank() > 0; });
  if (first == inputs.end()) return "";
  const auto symbol = plan.schedule.slicing ? plan.schedule.slicing->symbol : first->type.shape[0].symbol_name();
  const int64_t batch = symbol ? sizes[*symbol] : first->type.shape[0].evaluate(sizes);
  const size_t each = symbol ? 0 : arena_bytes_at(plan, sizes) / std::max<int64_t>(batch, 1);
  const int64_t largest = greatest_fitting(batch - 1, [&](int64_t fewer) {
    if (!symbol) return fits(each * fewer);
    sizes[*symbol] = fewer;
    return fits(arena_bytes_at(plan, sizes));
  });
  if (largest == 0) return "; not even a batch of 1 fits";
  return strf("; the largest batch that fits is {}{}", symbol ? "" : "about ", largest);
}

}  // namespace

size_t estimated_bytes(const StagedSchedule& schedule, const Bindings& sizes) {
  size_t weights = 0;
  for (const Buffer& buffer : schedule.buffers) {
    if (buffer.role == Buffer::Role::constant) weights += buffer.elements.value() * size_of(buffer.dtype);
  }
  if (!schedule.is_plain()) return weights;
  std::vector<Lifetime> blocks(schedule.buffers.size());
  for (size_t now = 0; now < schedule.groups.size(); ++now) {
    for (const View* view : schedule.groups[now].views()) {
      const Buffer& buffer = schedule.buffers[view->buffer];
      if (buffer.role != Buffer::Role::activation) continue;
      Lifetime& block = blocks[view->buffer];
      const int64_t elements = std::max<int64_t>(buffer.elements.evaluate(sizes), 0);
      block = {elements * size_of(buffer.dtype), block.bytes == 0 ? now : block.first, now};
    }
  }
  return weights + plan_arena(std::move(blocks)).bytes;
}

int64_t greatest_fitting(int64_t most, const std::function<bool(int64_t)>& fits) {
  int64_t known = 0;
  while (known < most) {
    const int64_t tried = std::min(2 * known + 1, known + (most - known + 1) / 2);  // Sizes far too large may overflow.
    if (fits(tried)) {
      known = tried;
    } else {
      most = tried - 1;
    }
  }
  return known;
}

int64_t even_slice(int64_t batch, int64_t most) {
  const int64_t count = std::max<int64_t>((batch + most - 1) / most, 1);
  return std::max<int64_t>((batch + count - 1) / count, 1);
}

int64_t slice_within_limit(const LoadedPlan& plan, const Bindings& sizes) {
  const StagedSchedule& schedule = plan.schedule;
  const size_t weights = plan.weights->bytes();
  const auto fits = [&](size_t arena) { return weights + arena <= plan.memory_limit; };
  const auto shortage = [&](size_t arena) {
    return strf("it needs {} ({} of weights, {} of activations and scratch), but the memory limit is {}",
                describe_bytes(weights + arena), describe_bytes(weights), describe_bytes(arena),
                describe_bytes(plan.memory_limit));
  };
  if (!schedule.slicing) {
    const size_t arena = arena_bytes_at(plan, sizes);
    if (fits(arena)) return 0;
    fail_machine("{}{}\n  the batch cannot be split: {}", shortage(arena), batch_advice(plan, sizes, fits),
                 schedule.slicing_obstacle);
  }

  const int64_t batch = schedule.slicing->batch.evaluate(sizes);
  const auto arena = [&](int64_t slice) {
    Bindings sliced = sizes;
    sliced[schedule.slicing->symbol] = slice;
    return arena_bytes_at(plan, sliced);
  };
  // The inputs and outputs do not count, but where that can be done they get room within the limit too.
  for (const size_t ports : {port_bytes(schedule, sizes), size_t{0}}) {
    const auto slice_fits = [&](int64_t slice) { return fits(arena(slice) + ports); };
    const int64_t most = greatest_fitting(std::clamp<int64_t>(batch, 1, schedule.slicing->most), slice_fits);
    if (most == 0) continue;
    const int64_t even = even_slice(batch, most);
    // Other sizes may take other kernels, which may need more.
    for (const int64_t slice : {even, most}) {
      if (slice_fits(slice) && (batch % slice == 0 || slice_fits(batch % slice))) return slice;
    }
    if (slice_fits(1)) return 1;
  }
  fail_machine("for one sample at a time {}; raise the limit, or use smaller inputs", shortage(arena(1)));
}

Failure with_batch_advice(const Failure& failure, const LoadedPlan& plan, const Bindings& sizes) {
  const auto fits = [&](size_t bytes) {
    try {
      return plan.device->allocate(std::max<size_t>(bytes, 1)) != nullptr;
    } catch (const Failure&) {
      return false;
    }
  };
  return {failure.fault(), failure.what() + batch_advice(plan, sizes, fits)};
}

}  // namespace kiln::runtime
