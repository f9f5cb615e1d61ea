#include "compile/rehearsal.h"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <utility>

#include "compile/synthetic.h"
#include "runtime/layout.h"
#include "runtime/scheduling.h"

namespace kiln {
namespace {

/// Of the device's time, for each step of effort above 1.
constexpr double rehearsal_seconds = 1.5;
/// Each change costs the host a recording of the whole run.
constexpr size_t most_recorded_steps = 40'000;
constexpr double timed_seconds = 0.6e-3;
/// A change must win this many turns in a row, each by this share of the time.
constexpr int turns_to_win = 3;
constexpr double least_gain = 0.0005;
/// What lost its contest by more is not tried again.
constexpr double close_call = 1.3;

/// Runs a schedule with any choice of kernels, on made-up inputs.
class WholeRuns {
 public:
  struct Run {
    Memory arena;
    std::unique_ptr<Program> program;
  };

  WholeRuns(const StagedSchedule& schedule, const Bindings& sizes, Device& device)
      : queue_(device.make_queue()), chains_(schedule), sizes_(sizes) {
    plan_.device = {std::shared_ptr<Device>(), &device};
    plan_.schedule = schedule;
    plan_.weights = std::make_unique<runtime::WeightStore>(plan_.schedule.buffers, device, *queue_);
    plan_.constants.resize(schedule.buffers.size());
    plan_.kernels.resize(schedule.groups.size());
    const Stage& stage = schedule.stages.at(0);
    for (const auto* links : {&stage.inputs, &stage.outputs}) {
      for (const Stage::Link& link : *links) add_port(schedule.buffers[link.buffer], links == &stage.inputs);
    }
  }

  /// Without a program if one of the kernels cannot run.
  Run record(const Lineup& lineup) {
    for (const auto& [group, role] : lineup.steps()) {
      const Tuning::Pick pick = lineup.pick(role);
      const auto [known, fresh] = loaded_.try_emplace({group, pick.covers, pick.kernel});
      if (fresh) known->second = plan_.load(group, pick, chains_, sizes_);
      if (!known->second.kernel || !known->second.kernel->applies(sizes_)) return {};
      plan_.kernels[group] = {known->second};
    }
    const runtime::Layout layout(plan_, plan_.schedule.stages[0], sizes_);
    if (layout.arena().bytes >= arena_bytes_) {
      arena_bytes_ = layout.arena().bytes / 4 * 5 + 1;
      arena_ = plan_.device->allocate(arena_bytes_);
    }
    std::vector<std::unique_ptr<Launch>> launches;
    for (const Arguments& arguments : layout.arguments(arena_.get(), ports_)) {
      launches.push_back(layout.steps()[launches.size()].kernel->kernel->bind(arguments));
    }
    Run run{arena_, queue_->record(std::move(launches))};
    seconds(run, 1);  // The first run of a program takes longer.
    return run;
  }

  double seconds(const Run& run, int repeats) {
    const double taken = queue_->seconds_for([&] {
      for (int i = 0; i < repeats; ++i) queue_->run(*run.program);
    });
    spent += taken;
    return taken;
  }

  double spent = 0;

 private:
  void add_port(const Buffer& buffer, bool input) {
    const int64_t count = buffer.elements.evaluate(sizes_);
    const size_t bytes = count * size_of(buffer.dtype);
    ports_.push_back(memories_.emplace_back(plan_.device->allocate(std::max<size_t>(bytes, 1))).get());
    if (!input || bytes == 0) return;
    // Zeros would draw less power than real data, and so run faster.
    const Group reader{Identity{}, {View{.dtype = buffer.dtype}}};
    queue_->copy(ports_.back(), synthetic_data(reader, 0, sizes_, count).bytes().data.get(), bytes);
    queue_->wait();
  }

  std::unique_ptr<Queue> queue_;
  runtime::LoadedPlan plan_;
  runtime::Chains chains_;
  Bindings sizes_;
  std::map<std::tuple<size_t, size_t, std::string>, runtime::LoadedKernel> loaded_;
  std::vector<Memory> memories_;
  std::vector<std::byte*> ports_;
  Memory arena_;
  size_t arena_bytes_ = 0;
};

struct Change {
  size_t role = 0;
  Lineup::Choice choice;
  double promise = 0;
};

double sum_of_times(const Lineup& lineup) {
  double total = 0;
  for (const Lineup::Step& step : lineup.steps()) total += lineup.ranking(step.role)[0].seconds;
  return total;
}

/// Chains that could be taken or left, and then the runners-up of each role, those with the most at stake first.
std::vector<Change> changes_of(const Lineup& lineup, bool chains) {
  const std::vector<Lineup::Step> steps = lineup.steps();
  std::vector<Change> changes;
  for (size_t role = 0; role < lineup.roles().size(); ++role) {
    const std::vector<Outcome::Placing>& ranking = lineup.ranking(role);
    const auto uses = static_cast<double>(std::ranges::count(steps, role, &Lineup::Step::role));
    const Lineup::Choice now = lineup.choices[role];
    if (chains && lineup.covers(role) > 1 && !ranking.empty()) {
      Lineup changed = lineup;
      changed.choices[role].favour = uses > 0 ? -1 : 1;
      const double stake =
          ranking[0].seconds *
          std::max(uses, static_cast<double>(std::ranges::count(changed.steps(), role, &Lineup::Step::role)));
      const double loss = sum_of_times(changed) - sum_of_times(lineup);
      if (loss < (close_call - 1) * stake)
        changes.push_back({role, changed.choices[role], stake * (close_call - 1) - loss});
    }
    for (size_t placing = 0; !chains && uses > 0 && placing < ranking.size(); ++placing) {
      const double promise = uses * (close_call * ranking[0].seconds - ranking[placing].seconds);
      if (placing != now.placing && promise > 0) changes.push_back({role, {placing, now.favour}, promise});
    }
  }
  std::ranges::stable_sort(changes, std::greater<>(), &Change::promise);
  return changes;
}

void try_changes(Lineup& lineup, WholeRuns& runs, int effort, const Log& log) {
  WholeRuns::Run holder = runs.record(lineup);
  if (!holder.program) return;
  const int repeats = static_cast<int>(std::clamp(std::ceil(timed_seconds / runs.seconds(holder, 1)), 1.0, 8.0));
  const double budget = rehearsal_seconds * (effort - 1);
  WholeRuns::Run rival;
  size_t recorded = 0;
  for (const bool chains : {true, false}) {
    for (const Change& change : changes_of(lineup, chains)) {
      recorded += lineup.steps().size();
      if (runs.spent > budget || recorded > most_recorded_steps * (effort - 1)) return;
      log.progress("rehearsing", static_cast<size_t>(100 * runs.spent / budget), 100);
      const Lineup::Choice before = std::exchange(lineup.choices[change.role], change.choice);
      rival = runs.record(lineup);
      int wins = 0;
      double gain = 0;
      for (; rival.program && wins < turns_to_win; ++wins) {
        // In either order, so that a drifting clock favours neither.
        const double first = runs.seconds(wins % 2 == 0 ? rival : holder, repeats);
        const double second = runs.seconds(wins % 2 == 0 ? holder : rival, repeats);
        gain = wins % 2 == 0 ? 1 - first / second : 1 - second / first;
        if (gain < least_gain) break;
      }
      if (wins < turns_to_win) {
        lineup.choices[change.role] = before;
        continue;
      }
      log.debug(strf("a whole run gains {:.2f}% {} {}", 100 * gain, change.choice.favour < 0 ? "without" : "with",
                     lineup.pick(change.role).kernel));
      std::swap(holder, rival);
    }
  }
}

/// All that the outcome depends on.
std::string rehearsal_key(const Lineup& lineup, const StagedSchedule& schedule, const Bindings& sizes, int effort,
                          Device& device) {
  std::string key = strf("{}\n{}\nrehearses {} at effort {}", device.description(), device.target().revision(),
                         runtime::schedule_digest(schedule), effort);
  for (const auto& [name, size] : sizes) key += strf(" {}={}", name, size);
  for (const Lineup::Role& role : lineup.roles()) {
    key += "\n" + join(role.contest->outcome().ranking, "\t", [](const Outcome::Placing& each) { return each.kernel; });
  }
  return key;
}

}  // namespace

void rehearse(Lineup& lineup, const StagedSchedule& schedule, const Bindings& sizes, int effort, Device& device,
              TimingCache& cache, const Log& log) {
  const std::string key = rehearsal_key(lineup, schedule, sizes, effort, device);
  if (const std::optional<std::string> known = cache.find(key)) {
    std::istringstream numbers(*known);
    for (Lineup::Choice& choice : lineup.choices) numbers >> choice.placing >> choice.favour;
    return;
  }
  try {
    WholeRuns runs(schedule, sizes, device);
    try_changes(lineup, runs, effort, log);
  } catch (const Failure& failure) {
    if (failure.fault() != Fault::machine) throw;
    try {
      device.allocate(1);  // Fails again unless memory was all that was short.
    } catch (const Failure&) {
      throw failure.within("timing whole runs, which --effort 1 leaves out");
    }
    log.debug(strf("whole runs are not timed: {}", failure.what()));
    std::ranges::fill(lineup.choices, Lineup::Choice{});
    return;
  }
  log.progress("rehearsing", 100, 100);
  cache.store(key, join(lineup.choices, " ",
                        [](const Lineup::Choice& choice) { return strf("{} {}", choice.placing, choice.favour); }));
}

}  // namespace kiln
