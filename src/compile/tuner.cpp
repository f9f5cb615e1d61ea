#include "compile/tuner.h"

#include <algorithm>
#include <deque>
#include <future>
#include <set>

#include "compile/economy.h"
#include "compile/rehearsal.h"
#include "core/process.h"
#include "image/preprocess.h"
#include "runtime/chains.h"
#include "runtime/dim_ranges.h"
#include "runtime/scheduling.h"
#include "runtime/usual_sizes.h"

namespace kiln {
namespace {

/// Sizes that depend on data are guesses, and a trial beyond these would spend long on one that may be wild.
constexpr double most_guessed_bytes = 512e6;
constexpr double most_guessed_flops = 200e9;

/// The usual sizes, then the least and the greatest of the ranges that the user gave. Empty if no sizes are valid.
std::vector<Bindings> sizes_to_tune(const Graph& graph, const PlanOptions& options,
                                    const std::map<std::string, DimRange>& ranges) {
  std::vector<Bindings> all;
  for (const auto end : {&DimRange::usual, &DimRange::least, &DimRange::greatest}) {
    Bindings wanted;
    for (const auto& [name, range] : ranges) {
      const bool limited = options.dims.contains(name) && range.*end < any_size.greatest;
      wanted[name] = limited ? range.*end : range.usual;
    }
    if (std::optional<Bindings> sizes = runtime::nearest_valid_sizes(graph, ranges, wanted)) all.push_back(*sizes);
  }
  return all;
}

/// Made-up sizes may give a negative one, or overflow.
bool has_possible_shapes(const Group& group, const Bindings& sizes) {
  try {
    for (const View* view : group.views()) element_count(evaluate(view->shape, sizes));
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

/// Enters every group and chain of a schedule in contests, and makes the tuning of their outcomes.
class Tournament {
 public:
  /// `device` is null if nothing can be timed.
  Tournament(const StagedSchedule& schedule, const std::vector<Bindings>& all_sizes, const ContestRules& rules,
             Target& target, Device* device, TimingCache& cache)
      : schedule_(schedule),
        all_sizes_(all_sizes),
        rules_(rules),
        target_(target),
        device_(device),
        cache_(cache),
        lineups_(all_sizes.size(), Lineup(schedule.groups.size())) {
    for (const Bindings& sizes : all_sizes) stage_sizes_.push_back(runtime::usual_sizes(schedule, sizes));
  }

  /// Returns the schedule's digest, which comes by the way.
  std::string enter_all(bool chains, const Log& log) {
    const runtime::Chains finder(schedule_);
    const std::span groups(schedule_.groups);
    std::map<std::string, size_t> roles;  // By the digest of their signature.
    std::string schedule_digest;
    size_t stage = 0;
    for (size_t first = 0; first < groups.size(); ++first) {
      while (first >= schedule_.stages[stage].end_group) ++stage;
      for (size_t count = 1; count <= std::min(runtime::longest_chain, groups.size() - first); ++count) {
        const auto is_plugin = [&](size_t group) { return std::holds_alternative<Plugin>(groups[group].op); };
        if (count > 1 && (is_plugin(first) || is_plugin(first + count - 1))) break;
        std::optional<Group> chain;
        if (count > 1 && chains && target_.may_chain(groups.subspan(first, count)))
          chain = finder.starting_at(first, count);
        if (count > 1 && !chain) continue;
        const std::string signature = (chain ? *chain : groups[first]).signature();
        if (!chain) schedule_digest = runtime::extended_digest(schedule_digest, signature);
        const auto [role, fresh] = roles.try_emplace(digest(signature), roles.size());
        if (fresh) {
          log.progress("listing kernels", first, groups.size());
          add_role(chain ? chains_.emplace_back(std::move(*chain)) : groups[first], stage);
        }
        for (Lineup& lineup : lineups_) lineup.offer(first, role->second);
      }
    }
    log.progress("listing kernels", groups.size(), groups.size());
    return schedule_digest;
  }

  void run(bool rehearses, const Log& log) {
    if (device_ == nullptr) return;
    run_contests(contests_, *device_, log);
    if (!rehearses || rules_.effort < 2 || device_->is_host() || !schedule_.is_plain() || schedule_.groups.size() < 2)
      return;
    for (size_t i = 0; i < lineups_.size(); ++i) {
      const size_t same = std::ranges::find(all_sizes_, all_sizes_[i]) - all_sizes_.begin();
      if (same < i) lineups_[i].choices = lineups_[same].choices;
      if (same == i) rehearse(lineups_[i], schedule_, all_sizes_[i], rules_.effort, *device_, cache_, log);
    }
  }

  /// The kernels for every set of sizes may each pack the weights in their own way, so they share the growth.
  void keep_within(Allowance allowance, size_t scratch_limit, const Log& log) {
    allowance.growth /= std::set(all_sizes_.begin(), all_sizes_.end()).size();
    if (scratch_limit > 0) allowance.scratch = std::min(allowance.scratch, scratch_limit);
    for (Lineup& lineup : lineups_) economise(lineup, allowance);
    if (scratch_limit > 0) warn_of_scratch_beyond(scratch_limit, lineups_, log);
  }

  std::vector<double> seconds_by_group() const {
    const Lineup& lineup = lineups_[0];
    const auto seconds_of = [&](size_t role) { return lineup.ranking(role).at(lineup.choices[role].placing).seconds; };
    std::vector<double> seconds;
    for (const auto& [first, role] : lineup.steps()) {
      double apart = 0;
      for (size_t i = 0; i < lineup.covers(role); ++i)
        apart += seconds.emplace_back(seconds_of(lineup.own_role(first + i)));
      for (double& share : std::span(seconds).subspan(first)) share *= apart > 0 ? seconds_of(role) / apart : 0;
    }
    return seconds;
  }

  /// Adds the picks, and returns the kernels that they name.
  std::vector<KernelChoice> settle(Tuning& tuning, bool end_in_general) const {
    std::vector<KernelChoice> kernels;
    std::set<std::pair<size_t, std::string>> chained;
    tuning.picks.resize(schedule_.groups.size());
    for (const Lineup& lineup : lineups_) {
      for (const auto& [group, role] : lineup.steps()) {
        if (lineup.covers(role) == 1) continue;
        const Tuning::Pick pick = lineup.pick(role);
        add_pick(tuning.picks[group], pick);
        if (chained.emplace(role, pick.kernel).second) kernels.push_back({lineup.roles()[role].group, pick.kernel});
      }
    }
    std::vector<bool> seen(lineups_[0].roles().size());
    for (size_t group = 0; group < schedule_.groups.size(); ++group) {
      const size_t role = lineups_[0].own_role(group);
      for (const Tuning::Pick& pick : own_picks(role, end_in_general)) {
        tuning.picks[group].push_back(pick);
        if (!seen[role]) kernels.push_back({&schedule_.groups[group], pick.kernel});
      }
      seen[role] = true;
    }
    return kernels;
  }

 private:
  static void add_pick(std::vector<Tuning::Pick>& picks, const Tuning::Pick& pick) {
    if (std::ranges::count(picks, pick) == 0) picks.push_back(pick);
  }

  void add_role(const Group& group, size_t stage) {
    for (size_t i = 0; i < lineups_.size(); ++i) {
      const runtime::UsualSizes& usual = stage_sizes_[i][stage];
      Bindings sizes = runtime::sizes_of(group, usual.sizes);
      const bool timed = suits_trial(group, schedule_, usual, sizes);
      const auto earlier = std::span(lineups_).first(i);
      const auto same =
          std::ranges::find(earlier, sizes, [](const Lineup& each) { return each.roles().back().contest->sizes(); });
      ContestRules own = rules_;
      own.vendor_libraries = rules_.vendor_libraries && group.earlier.empty() && has_possible_shapes(group, sizes);
      lineups_[i].add_role(
          {&group, same != earlier.end()
                       ? same->roles().back().contest
                       : &contests_.emplace_back(group, sizes, own, target_, timed ? device_ : nullptr, cache_)});
    }
  }

  /// For each set of sizes: the chosen kernel, and one of Kiln's if that is a vendor's.
  std::vector<Tuning::Pick> own_picks(size_t role, bool end_in_general) const {
    std::vector<Tuning::Pick> picks;
    for (const Lineup& lineup : lineups_) {
      Tuning::Pick pick = lineup.pick(role);
      add_pick(picks, pick);
      if (!runtime::is_vendor(pick.kernel)) continue;
      pick.kernel =
          std::ranges::find_if_not(lineup.ranking(role), runtime::is_vendor, &Outcome::Placing::kernel)->kernel;
      add_pick(picks, pick);
    }
    const Contest& usual = *lineups_[0].roles()[role].contest;
    if ((end_in_general || !usual.sizes().empty()) && picks.back().kernel != usual.outcome().general) {
      picks.push_back({usual.outcome().general, {}});
    }
    return picks;
  }

  const StagedSchedule& schedule_;
  const std::vector<Bindings>& all_sizes_;
  ContestRules rules_;
  Target& target_;
  Device* device_;
  TimingCache& cache_;
  std::vector<std::vector<runtime::UsualSizes>> stage_sizes_;
  std::deque<Group> chains_;
  std::deque<Contest> contests_;
  std::vector<Lineup> lineups_;  ///< For each set of sizes. They number their roles alike.
};

ContestRules rules_for(const PlanOptions& options, bool has_device, bool strict) {
  return {std::clamp(options.effort, 0, 3), options.vendor_libraries && has_device,
          strict || environment("KILN_STRICT") == "1"};
}

struct TunedSizes {
  std::vector<Bindings> all;
  bool runnable = true;  ///< At sizes that fail a check, a kernel could reach outside its tensors.

  TunedSizes(const Graph& graph, const PlanOptions& options) {
    const std::map<std::string, DimRange> ranges = runtime::dim_ranges(graph, options);
    all = sizes_to_tune(graph, options, ranges);
    if (!all.empty()) return;
    runnable = false;
    all.push_back(runtime::usual_dims(ranges));
  }
};

}  // namespace

LayerTimes time_layers(const Graph& graph, const PlanOptions& options, Target& target, Device* device,
                       TimingCache& cache, bool strict, const Log& log) {
  LayerTimes times{runtime::schedule_for(graph, options, target.kind()), {}};
  auto [all_sizes, runnable] = TunedSizes(graph, options);
  all_sizes.resize(1);
  Tournament tournament(times.schedule, all_sizes, rules_for(options, device != nullptr, strict), target,
                        runnable ? device : nullptr, cache);
  tournament.enter_all(options.fuses, log);
  tournament.run(false, log);
  tournament.keep_within(allowance_for(times.schedule, all_sizes[0], 0), 0, log);
  times.seconds = tournament.seconds_by_group();
  return times;
}

Tuning tune(const Graph& graph, const PlanOptions& options, Target& target, Device* device, TimingCache& cache,
            bool strict, const Log& log) {
  const ContestRules rules = rules_for(options, device != nullptr, strict);
  const StagedSchedule schedule = runtime::schedule_for(graph, options, target.kind());
  const auto [all_sizes, runnable] = TunedSizes(graph, options);
  if (!runnable) {
    log.warning("no sizes that suit the model were found, so kernels are not timed; give some with --shape or --dim");
  }

  Tournament tournament(schedule, all_sizes, rules, target, runnable ? device : nullptr, cache);
  const bool timed = device != nullptr && rules.effort > 0 && runnable;
  Tuning tuning{target.kind(), target.architecture(), target.revision(), timed ? device->description() : "",
                tournament.enter_all(options.fuses, log)};
  // Images may be given to any plan, and it must not need a compiler then.
  const auto takes_images = [](const Port& port) { return image::holds_images(port.type); };
  std::future<Code> preprocessing;
  if (std::ranges::any_of(schedule.inputs, takes_images)) {
    preprocessing = std::async(&Target::compile_preprocessing, &target);
  }
  tournament.run(options.memory_limit == 0, log);  // A rehearsal holds several kernels for each layer.
  tournament.keep_within(allowance_for(schedule, all_sizes[0], options.memory_limit), options.scratch_limit, log);

  // A kernel that has never been loaded may yet decline, on a card that we have not seen.
  tuning.code = target.compile(tournament.settle(tuning, device == nullptr), log);
  if (preprocessing.valid()) tuning.code.merge(preprocessing.get());
  return tuning;
}

}  // namespace kiln
