#include "runtime/stage_runner.h"

#include <algorithm>
#include <utility>

#include "runtime/budget.h"
#include "runtime/observed_step.h"

namespace kiln::runtime {
namespace {

/// For each stage. Enough for a few shapes, or a few sets of buffers used in turn.
constexpr size_t most_programs = 8;

}  // namespace

StageRunner::StageRunner(const LoadedPlan& plan, Queue& queue, const Bindings& sizes) : plan_(plan), queue_(queue) {
  for (const Stage& stage : plan.schedule.stages) {
    History& history = histories_.emplace_back();
    for (const std::string& symbol : stage.symbols) history.sizes.push_back(&sizes.at(symbol));
  }
}

std::shared_ptr<const Layout> StageRunner::layout_of(size_t stage) const {
  const History& history = histories_[stage];
  const auto same = [](const auto& known, const int64_t* size) { return known.second == *size; };
  for (const Recording& recording : history.recordings) {
    if (std::ranges::equal(recording.layout->sizes(), history.sizes, same)) return recording.layout;
  }
  const Stage& planned = plan_.schedule.stages[stage];
  Bindings sizes;
  for (size_t i = 0; i < planned.symbols.size(); ++i) sizes.emplace(planned.symbols[i], *history.sizes[i]);
  return std::make_shared<const Layout>(plan_, planned, std::move(sizes));
}

bool StageRunner::run(size_t stage, const std::shared_ptr<const Layout>& layout, const std::vector<std::byte*>& ports,
                      Profiler* profiler) {
  const size_t bytes = layout->arena().bytes;
  try {
    arena_.reserve(plan_.schedule.is_plain() ? bytes : size_class(bytes), *plan_.device, queue_);
  } catch (const Failure& failure) {
    if (!plan_.schedule.is_plain()) throw;
    throw with_batch_advice(failure, plan_, layout->sizes());
  }
  std::byte* arena = arena_.memory.get();
  if (profiler != nullptr) profiler->add(layout, layout->arguments(arena, ports), *plan_.device, queue_);
  if (observer) {
    run_observed(*layout, layout->arguments(arena, ports));
    return true;
  }

  std::vector<Recording>& recordings = histories_[stage].recordings;
  const auto known = std::ranges::find_if(recordings, [&](const Recording& each) {
    return each.layout == layout && each.arena == arena && each.ports == ports;
  });
  const bool fresh = known == recordings.end();
  if (fresh) {
    record(recordings, {layout, arena, ports});
  } else {
    std::rotate(known, known + 1, recordings.end());
  }
  queue_.run(*recordings.back().program);
  return fresh;
}

void StageRunner::run_observed(const Layout& layout, const std::vector<Arguments>& arguments) {
  for (size_t step = 0; step < arguments.size(); ++step) {
    const auto& [group, loaded] = layout.steps()[step];
    std::vector<std::unique_ptr<Launch>> launch;
    launch.push_back(loaded->kernel->bind(arguments[step]));
    const std::unique_ptr<Program> program = queue_.record_lazily(std::move(launch));
    queue_.run(*program);
    queue_.wait();
    observer({*group, loaded->pick.kernel, arguments[step], queue_});
  }
}

void StageRunner::record(std::vector<Recording>& recordings, Recording next) {
  std::vector<std::unique_ptr<Launch>> launches;
  for (const Arguments& arguments : next.layout->arguments(next.arena, next.ports)) {
    launches.push_back(next.layout->steps()[launches.size()].kernel->kernel->bind(arguments));
  }
  std::unique_ptr<Program> recycled;
  if (recordings.size() == most_programs) {
    recycled = std::move(recordings.front().program);
    recordings.erase(recordings.begin());
  }
  next.program = plan_.schedule.is_plain() ? queue_.record(std::move(launches), std::move(recycled))
                                           : queue_.record_lazily(std::move(launches));
  recordings.push_back(std::move(next));
}

}  // namespace kiln::runtime
