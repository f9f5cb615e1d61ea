#include "compile/tuner.h"

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <future>

#include "compile/contest.h"
#include "image/preprocess.h"
#include "runtime/scheduling.h"
#include "runtime/usual_sizes.h"

namespace kiln {
namespace {

/// Sizes that depend on data are guesses, and a trial beyond these would spend long on one that may be wild.
constexpr double most_guessed_bytes = 512e6;
constexpr double most_guessed_flops = 200e9;

/// The groups with one signature.
struct Family {
  const Group* group = nullptr;
  std::vector<std::pair<Bindings, const Contest*>> contests;
  std::vector<Tuning::Pick> picks;
};

/// The usual sizes, then the least and the greatest of the ranges that the user gave. Empty if no sizes are valid.
std::vector<Bindings> sizes_to_tune(const Graph& graph, const PlanOptions& options,
                                    const std::map<std::string, DimRange>& ranges) {
  std::vector<Bindings> all;
  for (const auto end : {&DimRange::usual, &DimRange::least, &DimRange::greatest}) {
    Bindings wanted;
    for (const auto& [name, range] : ranges) wanted[name] = options.dims.contains(name) ? range.*end : range.usual;
    if (std::optional<Bindings> sizes = runtime::nearest_valid_sizes(graph, ranges, wanted)) all.push_back(*sizes);
  }
  return all;
}

/// Made-up sizes may give a negative one, or overflow.
bool has_possible_shapes(const Group& group, const Bindings& sizes) {
  try {
    for (size_t i = 0; i < group.input_count(); ++i) element_count(evaluate(group.input(i).shape, sizes));
    element_count(evaluate(group.output.shape, sizes));
    return true;
  } catch (const Failure&) {
    return false;
  }
}

/// Whether a trial at these sizes is safe and worth its time. It moves guesses that overflow.
bool suits_trial(const Group& group, const StagedSchedule& schedule, const runtime::UsualSizes& usual,
                 Bindings& sizes) {
  const bool guessed =
      std::ranges::any_of(sizes, [&](const auto& size) { return schedule.measured.contains(size.first); });
  if (guessed && !has_possible_shapes(group, sizes)) {
    constexpr int64_t greatest_guess = 4096;
    for (int64_t guess = 1; guess <= greatest_guess && !has_possible_shapes(group, sizes); guess *= 2) {
      for (auto& [name, size] : sizes) {
        const auto measured = schedule.measured.find(name);
        if (measured == schedule.measured.end()) continue;
        size = std::clamp(guess, measured->second.bounds.least, measured->second.bounds.greatest);
      }
    }
    return false;
  }
  if (product(group.output.shape).evaluate(sizes) <= 0) return false;
  if (guessed && (group.flops(sizes) > most_guessed_flops || group.bytes(sizes) > most_guessed_bytes)) return false;
  return std::ranges::none_of(sizes, [&](const auto& size) { return usual.doubtful.contains(size.first); });
}

std::vector<Tuning::Pick> picks_of(const Family& family, bool end_in_general) {
  std::vector<Tuning::Pick> picks;
  for (const auto& [sizes, contest] : family.contests) {
    const Outcome& outcome = contest->outcome();
    picks.push_back({outcome.winner, sizes});
    if (outcome.generated != outcome.winner) picks.push_back({outcome.generated, sizes});
  }
  const auto& [sizes, contest] = family.contests.front();
  if ((end_in_general || !sizes.empty()) && picks.back().kernel != contest->outcome().general) {
    picks.push_back({contest->outcome().general, {}});
  }
  return picks;
}

void run_contests(std::deque<Contest>& contests, Device& device, const Log& log) {
  std::vector<Contest*> open;
  std::vector<KernelChoice> kernels;
  for (Contest& contest : contests) {
    if (contest.decided()) continue;
    open.push_back(&contest);
    for (KernelChoice& kernel : contest.kernels()) kernels.push_back(std::move(kernel));
  }
  log.debug(strf("{} of {} problems are to be timed, with {} kernels", open.size(), contests.size(), kernels.size()));
  if (open.empty()) return;
  device.target().compile(kernels, log);
  const std::unique_ptr<Queue> queue = device.make_queue();
  for (size_t done = 0; done < open.size(); ++done) {
    // One contest can take seconds, so it too may be cancelled.
    const Log within{log.on_message, [&](std::string_view, size_t, size_t) {
                       return !log.on_progress || log.on_progress("tuning", done, open.size());
                     }};
    log.progress("tuning", done, open.size());
    open[done]->run(*queue, within);
  }
  log.progress("tuning", open.size(), open.size());
}

}  // namespace

Tuning tune(const Graph& graph, const PlanOptions& options, Target& target, Device* device, TimingCache& cache,
            bool strict, const Log& log) {
  const char* strict_variable = std::getenv("KILN_STRICT");
  const ContestRules rules{std::clamp(options.effort, 0, 3), options.vendor_libraries && device != nullptr,
                           strict || (strict_variable != nullptr && std::string_view(strict_variable) == "1")};
  const StagedSchedule schedule = runtime::schedule_for(graph, options, target.kind());
  const std::map<std::string, DimRange> ranges = runtime::dim_ranges(graph, options);
  std::vector<Bindings> all_sizes = sizes_to_tune(graph, options, ranges);
  // At sizes that fail a check, a kernel could reach outside its tensors.
  const bool runnable = !all_sizes.empty();
  if (!runnable) {
    log.warning("no sizes that suit the model were found, so kernels are not timed; give some with --shape or --dim");
    all_sizes.emplace_back();
    for (const auto& [name, range] : ranges) all_sizes[0][name] = range.usual;
  }

  std::string schedule_digest;
  std::map<std::string, Family> families;  // By the digest of their signature.
  std::vector<Family*> family_of;
  std::deque<Contest> contests;
  std::vector<std::vector<runtime::UsualSizes>> stage_sizes;
  for (const Bindings& sizes : all_sizes) stage_sizes.push_back(runtime::usual_sizes(schedule, sizes));
  size_t stage = 0;
  for (const Group& group : schedule.groups) {
    while (family_of.size() >= schedule.stages[stage].end_group) ++stage;
    const std::string signature = group.signature();
    schedule_digest = runtime::extended_digest(schedule_digest, signature);
    Family& family = *family_of.emplace_back(&families[digest(signature)]);
    if (family.group != nullptr) continue;
    log.progress("listing kernels", family_of.size() - 1, schedule.groups.size());
    family.group = &group;
    for (const std::vector<runtime::UsualSizes>& usual : stage_sizes) {
      Bindings sizes = runtime::sizes_of(group, usual[stage].sizes);
      const bool timed = runnable && suits_trial(group, schedule, usual[stage], sizes);
      if (std::ranges::any_of(family.contests, [&](const auto& known) { return known.first == sizes; })) continue;
      ContestRules own = rules;
      own.vendor_libraries = rules.vendor_libraries && has_possible_shapes(group, sizes);
      family.contests.emplace_back(sizes,
                                   &contests.emplace_back(group, sizes, own, target, timed ? device : nullptr, cache));
    }
  }
  log.progress("listing kernels", schedule.groups.size(), schedule.groups.size());
  // Images may be given to any plan, and it must not need a compiler then.
  const auto takes_images = [](const Port& port) { return image::holds_images(port.type); };
  std::future<Code> preprocessing;
  if (std::ranges::any_of(schedule.inputs, takes_images)) {
    preprocessing = std::async(&Target::compile_preprocessing, &target);
  }
  if (device != nullptr) run_contests(contests, *device, log);

  const bool timed = device != nullptr && rules.effort > 0 && runnable;
  Tuning tuning{target.kind(), target.architecture(), target.revision(), timed ? device->description() : "",
                schedule_digest};
  std::vector<KernelChoice> chosen;
  for (auto& [key, family] : families) {
    // A kernel that has never been loaded may yet decline, on a card that we have not seen.
    family.picks = picks_of(family, device == nullptr);
    for (const Tuning::Pick& pick : family.picks) chosen.push_back({family.group, pick.kernel});
  }
  for (const Family* family : family_of) tuning.picks.push_back(family->picks);
  tuning.code = target.compile(chosen, log);
  if (preprocessing.valid()) tuning.code.merge(preprocessing.get());
  return tuning;
}

}  // namespace kiln
