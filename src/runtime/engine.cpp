#include "runtime/engine.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/dim_ranges.h"
#include "runtime/engine_state.h"
#include "runtime/plugins.h"
#include "runtime/scheduling.h"
#include "runtime/usual_sizes.h"
#include "runtime/variants.h"

namespace kiln::runtime {
namespace {

/// In ratios, since twice the size matters as much at 2 as at 200. Anything tuned is nearer than a fallback.
double distance(const Bindings& tuned_at, const Bindings& sizes) {
  if (tuned_at.empty()) return std::numeric_limits<double>::max();
  const auto magnitude = [](int64_t size) { return std::abs(static_cast<double>(size)) + 0.5; };
  double total = 0;
  for (const auto& [name, tuned] : tuned_at) {
    const auto size = sizes.find(name);
    if (size == sizes.end()) continue;
    total += std::abs(std::log(magnitude(size->second) / magnitude(tuned)));
  }
  return total;
}

Interval range_of(const LoadedPlan& plan, const std::string& symbol) {
  if (const auto& slicing = plan.schedule.slicing; slicing && symbol == slicing->symbol) return {1, slicing->most};
  const auto dim = plan.dims.find(symbol);
  return dim != plan.dims.end() ? Interval{dim->second.least, dim->second.greatest}
                                : plan.schedule.measured.at(symbol).bounds;
}

/// The guards of Kiln's own kernels are limits on sizes, so what holds at every corner of the ranges holds between.
bool covers_ranges(const LoadedKernel& loaded, const Group& group, const LoadedPlan& plan, Bindings sizes) {
  constexpr size_t most_symbols = 8;
  if (is_vendor(loaded.pick.kernel) || sizes.size() > most_symbols) return false;
  for (size_t corner = 0; corner < size_t{1} << sizes.size(); ++corner) {
    size_t bits = corner;
    for (auto& [name, size] : sizes) {
      const Interval range = range_of(plan, name);
      size = bits % 2 == 0 ? range.least : range.greatest;
      bits /= 2;
    }
    try {
      const auto is_empty = [&](const Dim& size) { return size.evaluate(sizes) <= 0; };
      if (!loaded.kernel->applies(sizes) && std::ranges::none_of(group.output.shape, is_empty)) return false;
    } catch (const Failure&) {
      return false;  // An overflow.
    }
  }
  return true;
}

bool packs_any(const Kernel& kernel, const Group& group) {
  for (size_t i = 0; i < group.input_count(); ++i) {
    if (kernel.packs(i)) return true;
  }
  return false;
}

bool is_fixed(const LoadedKernel& loaded, const Group& group, const Bindings& usual) {
  return sizes_of(loaded.chain ? *loaded.chain : group, usual).empty();
}

std::vector<LoadedKernel> load_kernels(LoadedPlan& plan, size_t number, const std::vector<Tuning::Pick>& picks,
                                       const Chains& chains, const Bindings& usual) {
  const Group& group = plan.schedule.groups[number];
  const auto spares_fallback = [&](const LoadedKernel& each) {
    return !each.chain && packs_any(*each.kernel, group) && covers_ranges(each, group, plan, sizes_of(group, usual));
  };
  std::vector<LoadedKernel> loaded;
  bool has_last = false;
  for (const Tuning::Pick& pick : picks) {
    // The general kernel would hold the weights a second time, unpacked.
    if (pick.tuned_at.empty() && std::ranges::any_of(loaded, spares_fallback)) return loaded;
    const auto same = std::ranges::find_if(loaded, [&](const LoadedKernel& each) {
      return each.pick.kernel == pick.kernel && each.pick.covers == pick.covers;
    });
    LoadedKernel next = same != loaded.end() ? *same : plan.load(number, pick, chains, usual);
    next.pick = pick;
    has_last = next.kernel != nullptr;
    if (!has_last) {
      ++plan.missing_kernels;
      continue;
    }
    loaded.push_back(std::move(next));
    if (is_fixed(loaded.back(), group, usual)) break;  // The rest would never run, and their weights would take room.
  }
  if (!has_last) throw UnusableTuning(strf("the kernel of {} cannot run here", describe(group.origin)));
  return loaded;
}

}  // namespace

LoadedKernel LoadedPlan::load(size_t group, const Tuning::Pick& pick, const Chains& chains, const Bindings& usual) {
  LoadedKernel loaded{pick};
  if (pick.covers != 1) {
    std::optional<Group> chain = chains.starting_at(group, pick.covers);
    if (!chain) throw UnusableTuning("its layers are chained in another way now");
    loaded.chain = std::make_shared<const Group>(std::move(*chain));
  }
  const Group& whole = loaded.chain ? *loaded.chain : schedule.groups[group];
  weights->take_requests();
  const plugin::Instance* instance = plugins ? plugins->of_group(group) : nullptr;
  const bool calls_out = plugin_of(whole.op) != nullptr && (instance != nullptr || !plugins);
  loaded.kernel = calls_out ? plugin_kernel(whole, instance, *device) : device->load({&whole, pick.kernel}, *weights);
  if (loaded.kernel && is_fixed(loaded, whole, usual) && !loaded.kernel->applies(usual)) loaded.kernel = nullptr;
  if (!loaded.kernel) return loaded;
  size_t number = 0;
  for (const View* view : whole.views()) {
    if (schedule.buffers[view->buffer].role == Buffer::Role::constant && !loaded.kernel->packs(number)) {
      constants[view->buffer] = weights->plain(view->buffer);
      if (number == 0 && std::holds_alternative<Gather>(whole.op)) weights->take_requests();  // Few rows are read.
    }
    ++number;
  }
  if (!device->is_host()) loaded.constants = weights->take_requests();
  return loaded;
}

const LoadedKernel& LoadedPlan::kernel_for(size_t group, const Bindings& sizes) const {
  const LoadedKernel* best = nullptr;
  double nearest = std::numeric_limits<double>::infinity();
  for (const LoadedKernel& each : kernels[group]) {
    const double away = distance(each.pick.tuned_at, sizes);
    if (away < nearest && each.kernel->applies(sizes)) {
      best = &each;
      nearest = away;
    }
  }
  if (best == nullptr) {
    fail("{}: the plan has no kernel for {}; build again with a --dim range that ends there",
         describe(schedule.groups[group].origin),
         join(sizes, ", ", [](const auto& size) { return strf("{}={}", size.first, size.second); }));
  }
  return *best;
}

Engine::Engine(const PlanData& plan, const Tuning& tuning, std::shared_ptr<Device> device, const Log& log)
    : state_(std::make_shared<State>()) {
  State& state = *state_;
  state.device = std::move(device);
  Target& target = state.device->target();
  state.schedule = schedule_for(*plan.graph, plan.options, target.kind());
  if (tuning.picks.size() != state.schedule.groups.size() ||
      tuning.schedule_digest != schedule_digest(state.schedule)) {
    throw UnusableTuning("its layers are fused in another way now");
  }
  state.memory_limit = plan.options.memory_limit;
  state.checks.checks = state.schedule.input_checks;
  state.dims = dim_ranges(*plan.graph, plan.options);
  Bindings usual = usual_dims(state.dims);

  target.adopt(tuning.code);

  const std::unique_ptr<Queue> queue = state.device->make_queue();
  state.weights = std::make_unique<WeightStore>(state.schedule.buffers, *state.device, *queue);
  state.plugins = std::make_shared<const LoadedPlugins>(state.schedule, plan.plugins, *state.device, *queue);
  state.constants.resize(state.schedule.buffers.size());
  const std::vector<UsualSizes> guessed = usual_sizes(state.schedule, usual);
  const Chains chains(state.schedule);
  size_t reach = 0;
  for (size_t stage = 0; stage < guessed.size(); ++stage) {
    const Bindings& sizes = guessed[stage].sizes;
    while (state.kernels.size() < state.schedule.stages[stage].end_group) {
      const size_t i = state.kernels.size();
      const LoadedKernel& first = state.kernels.emplace_back(load_kernels(state, i, tuning.picks[i], chains, sizes))[0];
      // The other groups of a chain of fixed sizes need no kernels, unless an earlier chain may end among them.
      if (reach <= i && is_fixed(first, state.schedule.groups[i], sizes)) state.kernels.resize(i + first.pick.covers);
      for (const LoadedKernel& each : state.kernels[i]) reach = std::max(reach, i + each.pick.covers);
      log.progress("loading", i + 1, state.schedule.groups.size());
    }
  }
  for (Buffer& buffer : state.schedule.buffers) buffer.constant = {};
  if (state.memory_limit > 0 && weight_bytes() > state.memory_limit) {
    fail_machine("its weights alone need {}, but the memory limit is {}; build it with a higher one",
                 describe_bytes(weight_bytes()), describe_bytes(state.memory_limit));
  }
}

Engine::Engine(std::unique_ptr<const Variants> variants)
    : state_(variants->first()->engine->state_), variants_(std::move(variants)) {}

Engine::~Engine() = default;

Device& Engine::device() const { return *state_->device; }
const std::vector<Port>& Engine::inputs() const { return state_->schedule.inputs; }
const std::vector<Port>& Engine::outputs() const { return variants_ ? variants_->outputs() : state_->schedule.outputs; }
const std::map<std::string, DimRange>& Engine::dims() const { return state_->dims; }
size_t Engine::weight_bytes() const {
  return variants_ ? variants_->weight_bytes() : state_->weights->bytes() + state_->plugins->device_bytes();
}
size_t Engine::missing_kernels() const { return state_->missing_kernels; }
const LoadedPlan& Engine::loaded() const { return *state_; }

}  // namespace kiln::runtime
