#include "compile/contest.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <sstream>
#include <utility>

#include "runtime/arguments.h"
#include "runtime/scheduling.h"

namespace kiln {
namespace {

using runtime::is_vendor;

constexpr std::array<size_t, 4> shortlist_lengths{1, 4, 10, 32};  // By effort.
/// A cost model is seldom wrong by more.
constexpr double hopeless_estimate = 3;
/// A chain's kernel is not worth compiling if it is estimated to take this much longer than the links apart.
constexpr double hopeless_chain = 1.25;
/// A library may round to FP16 between the steps of an algorithm that it does not name.
constexpr double vendor_growth = 4;
/// A library must win clearly, since it is slow to load, and must be installed wherever the plan runs.
constexpr double vendor_handicap = 1.1;
/// Launches are repeated until they take about this long, which hides the timer and the cost of starting.
constexpr double sample_seconds = 300e-6;
constexpr int most_repeats = 16;
/// How far behind the best a kernel may be, after each turn, and stay in the race.
constexpr std::array margins{2.0, 1.5, 1.2};
/// Those within this margin, at most so many, get another chance in the whole run.
constexpr double close_behind = 1.25;
constexpr size_t most_placings = 5;
/// For a general kernel that stands in without a race.
constexpr double untimed_seconds = 1e3;
/// Slow kernels need few turns, since each of their runs already averages the noise.
constexpr double seconds_per_effort = 0.4;
/// A trial for a GPU makes its data on the host, which may grant more memory than it has and end the process later.
constexpr double most_trial_bytes = 4e9;
/// A build on a CPU has 300 MB beyond a multiple of the model's size, and the program itself needs some.
constexpr double most_host_trial_bytes = 200e6;

/// A fault leaves a device failing for good; a lack of memory does not.
bool is_alive(Queue& queue) {
  try {
    queue.wait();
    return true;
  } catch (const Failure&) {
    return false;
  }
}

Outcome::Placing placing_of(const Candidate& candidate, const Group& group, const Bindings& sizes) {
  Outcome::Placing placing{candidate.name, candidate.seconds, candidate.weight_bytes, candidate.scratch_bytes};
  if (placing.growth == 0) return placing;
  for (const Group& link : group.links()) {
    for (const View& view : link.operands) {
      if (view.constant) placing.growth -= std::min(placing.growth, static_cast<size_t>(view.bytes(sizes)));
    }
  }
  return placing;
}

bool is_leanest(const Outcome::Placing& placing, const std::vector<Outcome::Placing>& others) {
  return std::ranges::all_of(others, [&](const Outcome::Placing& other) { return placing.is_leaner_than(other); });
}

std::vector<Candidate> shortlist(const std::vector<Candidate>& candidates, int effort, bool general_is_fast) {
  double best = INFINITY;
  for (const Candidate& candidate : candidates) {
    if (candidate.seconds > 0 && !is_vendor(candidate.name)) best = std::min(best, candidate.seconds);
  }
  std::vector<Candidate> chosen;
  size_t generated = 0;
  for (const Candidate& candidate : candidates) {
    // Without an estimate, a GPU's general kernel is taken for the naive one that it is.
    const bool naive = &candidate == &candidates.back() && candidate.seconds == 0 && !general_is_fast && generated > 0;
    const bool promising = generated == 0 || candidate.seconds <= hopeless_estimate * best;
    if (is_vendor(candidate.name)) {
      chosen.push_back(candidate);
    } else if (promising && !naive && generated < shortlist_lengths.at(effort)) {
      chosen.push_back(candidate);
      ++generated;
    }
  }
  // The memory may not suffice for the fastest, so leaner ones are timed too. A full trial turns the last ones away.
  std::vector<Outcome::Placing> lean;
  auto place = std::min<ptrdiff_t>(1, std::ssize(chosen));
  for (const Candidate& candidate : std::span(candidates).first(candidates.size() - 1)) {
    const Outcome::Placing needs{.growth = candidate.weight_bytes, .scratch = candidate.scratch_bytes};
    if (is_vendor(candidate.name) || !is_leanest(needs, lean)) continue;
    lean.push_back(needs);
    if (lean.size() == 1) continue;
    std::erase_if(chosen, [&](const Candidate& each) { return each.name == candidate.name; });
    chosen.insert(chosen.begin() + place++, candidate);
  }
  return chosen;
}

/// From all that were timed, the fastest first.
std::vector<Outcome::Placing> leaders(const std::vector<Outcome::Placing>& all) {
  std::vector<Outcome::Placing> kept;
  bool has_ours = false;
  for (const Outcome::Placing& each : all) {
    const bool ours = !is_vendor(each.kernel);
    const bool close = kept.size() < most_placings && each.seconds <= close_behind * all[0].seconds;
    if (kept.empty() || (ours && (close || !has_ours || is_leanest(each, kept)))) {
      kept.push_back(each);
      has_ours = has_ours || ours;
    }
  }
  return kept;
}

}  // namespace

struct Contest::Entrant {
  const Candidate* candidate = nullptr;
  const Contender* contender = nullptr;
  std::unique_ptr<Program> program;  ///< Null once it is out of the race.
  double seconds = INFINITY;         ///< Its best so far, since noise only ever adds.
};

Contest::Contest(const Group& group, Bindings sizes, const ContestRules& rules, Target& target, Device* device,
                 TimingCache& cache)
    : group_(group), sizes_(std::move(sizes)), rules_(rules), device_(device), cache_(cache) {
  if (std::holds_alternative<Plugin>(group.op)) {  // It has one way to run, which made-up data might not suit.
    outcome_ = {{{"plugin"}}, "plugin"};
    return;
  }
  problem_ = strf("{}\n{} {}\n{}\n{}", device != nullptr ? device->description() : "", target.architecture(),
                  target.revision(), group.signature(),
                  join(sizes_, " ", [](const auto& size) { return strf("{}={}", size.first, size.second); }));
  const bool timed = device != nullptr && rules.effort > 0;
  if (timed && recall()) return;

  std::vector<Candidate> candidates = target.candidates(group, {sizes_, rules.vendor_libraries});
  const bool chain = !group.earlier.empty();
  ensure(chain || !candidates.empty(), "a group has no kernel");
  outcome_ = {{}, chain ? "" : candidates.back().name};
  std::erase_if(candidates,
                [&](const Candidate& each) { return each.name != outcome_.general && cache.find(bar_key(each.name)); });
  if (chain && !candidates.empty()) {
    double apart = 0;
    for (const Group& link : group.links()) apart += target.candidates(link, {sizes_, false}).at(0).seconds;
    std::erase_if(candidates, [&](const Candidate& each) { return each.seconds > hopeless_chain * apart; });
  }
  if (candidates.empty()) return;
  const auto ours = std::ranges::find_if_not(candidates, is_vendor, &Candidate::name);
  if (ours != candidates.begin()) outcome_.ranking.push_back({candidates[0].name, ours->seconds});
  outcome_.ranking.push_back(placing_of(*ours, group, sizes_));
  for (const Candidate& each : std::span(ours, candidates.end()).subspan(1)) {
    const Outcome::Placing placing = placing_of(each, group, sizes_);
    if (each.name != outcome_.general && !is_vendor(each.name) && is_leanest(placing, outcome_.ranking)) {
      outcome_.ranking.push_back(placing);
    }
  }

  if (!timed) {
    std::string().swap(problem_);  // A large graph may have a contest for every node.
    return;
  }

  shortlist_ = shortlist(candidates, rules.effort, device->is_host() || chain);
  double growth = 1;
  for (const Candidate& each : shortlist_) {
    growth = std::max({growth, each.error_growth, is_vendor(each.name) ? vendor_growth : 1});
  }
  specimen_ = std::make_unique<Specimen>(group, sizes_, growth, target);
}

bool Contest::recall() {
  std::optional<std::string> known = cache_.find(outcome_key(rules_.vendor_libraries));
  // A race that the libraries lost holds without them too.
  const bool borrowed = !known && !rules_.vendor_libraries;
  if (borrowed) known = cache_.find(outcome_key(true));
  if (!known) return false;
  std::istringstream fields(*known);
  std::getline(fields, outcome_.general, '\t');
  Outcome::Placing next;
  int64_t picoseconds = 0;
  for (; std::getline(fields, next.kernel, '\t') && fields >> picoseconds >> next.growth >> next.scratch;
       fields.ignore()) {
    if (cache_.find(bar_key(next.kernel))) return false;
    if (borrowed && is_vendor(next.kernel)) return false;
    next.seconds = static_cast<double>(picoseconds) / 1e12;
    outcome_.ranking.push_back(next);
  }
  return !outcome_.ranking.empty() || !group_.earlier.empty();
}

void Contest::remember() {
  std::string line = outcome_.general;
  for (auto& [kernel, seconds, growth, scratch] : outcome_.ranking) {
    // What follows from the times must not depend on whether they come from the cache.
    const int64_t picoseconds = std::llround(seconds * 1e12);
    seconds = static_cast<double>(picoseconds) / 1e12;
    line += strf("\t{}\t{} {} {}", kernel, picoseconds, growth, scratch);
  }
  cache_.store(outcome_key(rules_.vendor_libraries), line + "\t");
}

std::vector<KernelChoice> Contest::kernels() const {
  if (!specimen_) return {};
  std::vector<KernelChoice> kernels = specimen_->judges();
  for (const Candidate& candidate : shortlist_) {
    if (candidate.name != outcome_.general) kernels.push_back({&specimen_->group(), candidate.name});
  }
  return kernels;
}

void Contest::run(Queue& queue, const Log& log) {
  if (!specimen_) return;
  if (device_->is_host() && specimen_->activation_bytes() > most_host_trial_bytes) {
    log.info(strf("{} is too large for a trial, so the cost model chooses its kernel", title()));
    return;
  }
  std::optional<Trial> trial;
  try {
    if (specimen_->activation_bytes() > most_trial_bytes) fail_machine("its tensors are too large");
    trial.emplace(*specimen_, *device_, queue);
  } catch (const Failure& failure) {
    const std::string place = strf("{}: tuning {}", describe(group_.origin), title());
    // Too little memory at the greatest size is no reason to deny the user the others.
    if (failure.fault() != Fault::machine || !is_alive(queue)) throw failure.within(place);
    log.warning(strf("{}: the kernel is chosen without a trial: {}", place, failure.what()));
    return;
  }
  std::vector<Entrant> entrants = admit(*trial, log);
  // Even a lone kernel's time counts, against that of a chain or of the layer in another precision.
  if (!entrants.empty()) race(entrants, queue);

  std::ranges::stable_sort(entrants, {}, &Entrant::seconds);
  std::vector<Outcome::Placing> all;
  all.reserve(entrants.size() + 1);
  for (const Entrant& each : entrants) {
    Outcome::Placing& placing = all.emplace_back(placing_of(*each.candidate, group_, sizes_));
    placing.seconds = each.seconds;
    placing.scratch = each.contender->kernel->scratch_bytes(sizes_);
  }

  for (Outcome::Placing& each : all) each.seconds *= is_vendor(each.kernel) ? vendor_handicap : 1;
  std::ranges::stable_sort(all, {}, &Outcome::Placing::seconds);
  if (group_.earlier.empty() && std::ranges::all_of(all, is_vendor, &Outcome::Placing::kernel)) {
    all.push_back({outcome_.general, untimed_seconds});
  }
  outcome_.ranking = leaders(all);
  for (const Entrant& entrant : entrants) {
    log.debug(strf("{}: {}: estimated {:.2f} us, took {:.2f} us", title(), entrant.candidate->name,
                   entrant.candidate->seconds * 1e6, entrant.seconds * 1e6));
  }
  remember();
}

std::vector<Contest::Entrant> Contest::admit(Trial& trial, const Log& log) {
  std::vector<Entrant> entrants;
  const double activations = specimen_->activation_bytes();
  for (const Candidate& candidate : shortlist_) {
    log.progress("trying", entrants.size(), shortlist_.size());
    // Each form of the weights stays until the race is over. The likeliest winners have entered first.
    if (device_->is_host() && entrants.size() > 1 &&
        activations + static_cast<double>(trial.contender_bytes()) > most_host_trial_bytes) {
      break;
    }
    const Contender* contender = nullptr;
    std::optional<std::string> fault;
    std::string absence = "it does not apply here";
    try {
      contender = trial.enter(candidate.name);
    } catch (const Failure& failure) {
      if (failure.fault() != Fault::machine) fault = failure.what();
      absence = failure.what();  // Its scratch may not fit, for one.
    }
    if (contender != nullptr && candidate.name != outcome_.general) {
      blaming(candidate.name, [&] { fault = trial.verify(*contender); });
    }
    if (fault) {
      const std::string message =
          strf("{}: kernel {} is wrong for {}: {}", describe(group_.origin), candidate.name, title(), *fault);
      if (rules_.strict) fail_internal(strf("{}\n  in {}", message, group_.signature()));
      log.warning(strf("{}; it is not used, but please report it", message));
    } else if (contender == nullptr) {
      log.debug(strf("{}: {}: {}", title(), candidate.name, absence));
    } else {
      entrants.push_back({&candidate, contender});
    }
  }
  return entrants;
}

void Contest::race(std::vector<Entrant>& entrants, Queue& queue) {
  int repeats = 1;
  const auto record = [&](Entrant& entrant) {
    blaming(entrant.candidate->name, [&] {
      entrant.program =
          runtime::record_repeats(queue, *entrant.contender->kernel, entrant.contender->arguments, repeats);
    });
  };
  // In turns, so that a change of clock speed or load meets all alike.
  double spent = 0;
  const auto time_each = [&](int runs) {
    for (Entrant& entrant : entrants) {
      if (entrant.program == nullptr) continue;
      blaming(entrant.candidate->name, [&] {
        const double seconds = queue.seconds_for([&] { queue.run(*entrant.program); });
        spent += seconds;
        entrant.seconds = std::min(entrant.seconds, seconds / runs);
      });
    }
  };
  const auto best = [&] { return std::ranges::min_element(entrants, {}, &Entrant::seconds)->seconds; };

  std::ranges::for_each(entrants, record);
  time_each(1);
  repeats = static_cast<int>(std::clamp(std::ceil(sample_seconds / best()), 1.0, double{most_repeats}));
  if (repeats > 1) {
    // A library may launch thousands of kernels for one layer, and the driver takes minutes to record many such runs.
    const auto lags = [&](const Entrant& entrant) {
      return entrant.seconds > std::max(sample_seconds, 2 * margins[0] * best());
    };
    if (std::ranges::any_of(entrants, lags)) time_each(1);
    for (Entrant& entrant : entrants) {
      entrant.program = nullptr;
      if (!lags(entrant)) record(entrant);
    }
    time_each(repeats);
  }
  for (int turn = 0; turn <= 2 * rules_.effort && spent < seconds_per_effort * rules_.effort; ++turn) {
    const double limit = best() * margins.at(std::min<size_t>(turn, margins.size() - 1));
    for (Entrant& entrant : entrants) {
      if (entrant.seconds > limit) entrant.program = nullptr;
    }
    if (std::ranges::count_if(entrants, [](const Entrant& entrant) { return entrant.program != nullptr; }) < 2) break;
    time_each(repeats);
  }
}

void Contest::blaming(const std::string& kernel, const std::function<void()>& work) {
  try {
    work();
  } catch (const Failure& failure) {
    cache_.store(bar_key(kernel), "barred");
    throw Failure(failure.fault(),
                  strf("{}: kernel {} failed on {}: {}\n  the timing cache now bars it, so build again, and please "
                       "report it",
                       describe(group_.origin), kernel, title(), failure.what()));
  }
}

std::string Contest::outcome_key(bool vendor_libraries) const {
  return strf("{}\nranking at effort {} vendors {}", problem_, rules_.effort, vendor_libraries);
}

std::string Contest::bar_key(const std::string& kernel) const { return strf("{}\nbars {}", problem_, kernel); }

std::string Contest::title() const {
  const auto text = [&](const View& view) {
    return strf("{}[{}]", name_of(view.dtype), join(evaluate(view.shape, sizes_), ","));
  };
  const auto call = [&](const Group& link) { return strf("{} {}", name_of(link.op), join(link.operands, " ", text)); };
  return strf("{} -> {}", join(group_.links(), " + ", call), text(group_.output));
}

}  // namespace kiln
