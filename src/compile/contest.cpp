#include "compile/contest.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "runtime/scheduling.h"

namespace kiln {
namespace {

using runtime::is_vendor;

constexpr std::array<size_t, 4> shortlist_lengths{1, 4, 10, 32};  // By effort.
/// A cost model is seldom wrong by more.
constexpr double hopeless_estimate = 3;
/// A library may round to FP16 between the steps of an algorithm that it does not name.
constexpr double vendor_growth = 4;
/// Launches are repeated until they take about this long, which hides the timer and the cost of starting.
constexpr double sample_seconds = 300e-6;
constexpr int most_repeats = 16;
/// How far behind the best a kernel may be, after each turn, and stay in the race.
constexpr std::array margins{2.0, 1.5, 1.2};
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
  return chosen;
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
  problem_ = strf("{}\n{} {}\n{}\n{}", device != nullptr ? device->description() : "", target.architecture(),
                  target.revision(), group.signature(),
                  join(sizes_, " ", [](const auto& size) { return strf("{}={}", size.first, size.second); }));
  const bool timed = device != nullptr && rules.effort > 0;
  if (const std::optional<std::string> known = timed ? cache.find(outcome_key()) : std::nullopt) {
    const size_t first = known->find('\t');
    const size_t last = known->rfind('\t');
    outcome_ = {known->substr(0, first), known->substr(first + 1, last - first - 1), known->substr(last + 1)};
    if (first != last && !cache.find(bar_key(outcome_.winner)) && !cache.find(bar_key(outcome_.generated))) return;
  }

  std::vector<Candidate> candidates = target.candidates(group, {sizes_, rules.vendor_libraries});
  ensure(!candidates.empty(), "a group has no kernel");
  const std::string general = candidates.back().name;
  std::erase_if(candidates,
                [&](const Candidate& each) { return each.name != general && cache.find(bar_key(each.name)); });
  outcome_ = {candidates[0].name, std::ranges::find_if_not(candidates, is_vendor, &Candidate::name)->name, general};
  if (!timed) {
    std::string().swap(problem_);  // A large graph may have a contest for every node.
    return;
  }

  shortlist_ = shortlist(candidates, rules.effort, device->is_host());
  double growth = 1;
  for (const Candidate& each : shortlist_) {
    growth = std::max({growth, each.error_growth, is_vendor(each.name) ? vendor_growth : 1});
  }
  specimen_ = std::make_unique<Specimen>(group, sizes_, growth, target);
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
  if (!entrants.empty() && shortlist_.size() > 1) race(entrants, queue);

  std::ranges::stable_sort(entrants, {}, &Entrant::seconds);
  const auto ours =
      std::ranges::find_if(entrants, [](const Entrant& each) { return !is_vendor(each.candidate->name); });
  outcome_.winner = entrants.empty() ? outcome_.general : entrants[0].candidate->name;
  outcome_.generated = ours == entrants.end() ? outcome_.general : ours->candidate->name;
  for (const Entrant& entrant : entrants) {
    log.debug(strf("{}: {}: estimated {:.2f} us, {}", title(), entrant.candidate->name,
                   entrant.candidate->seconds * 1e6,
                   std::isinf(entrant.seconds) ? "the only one" : strf("took {:.2f} us", entrant.seconds * 1e6)));
  }
  cache_.store(outcome_key(), strf("{}\t{}\t{}", outcome_.winner, outcome_.generated, outcome_.general));
}

std::vector<Contest::Entrant> Contest::admit(Trial& trial, const Log& log) {
  std::vector<Entrant> entrants;
  const double activations = specimen_ ? specimen_->activation_bytes() : 0;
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
  const auto time_all = [&] {
    for (Entrant& entrant : entrants) {
      if (entrant.program == nullptr) continue;
      blaming(entrant.candidate->name, [&] {
        const double seconds = queue.seconds_for([&] { queue.run(*entrant.program); });
        spent += seconds;
        entrant.seconds = std::min(entrant.seconds, seconds / repeats);
      });
    }
  };
  const auto best = [&] { return std::ranges::min_element(entrants, {}, &Entrant::seconds)->seconds; };

  std::ranges::for_each(entrants, record);
  time_all();
  repeats = static_cast<int>(std::clamp(std::ceil(sample_seconds / best()), 1.0, double{most_repeats}));
  if (repeats > 1) {
    std::ranges::for_each(entrants, record);
    time_all();
  }
  for (int turn = 0; turn <= 2 * rules_.effort && spent < seconds_per_effort * rules_.effort; ++turn) {
    const double limit = best() * margins.at(std::min<size_t>(turn, margins.size() - 1));
    for (Entrant& entrant : entrants) {
      if (entrant.seconds > limit) entrant.program = nullptr;
    }
    if (std::ranges::count_if(entrants, [](const Entrant& entrant) { return entrant.program != nullptr; }) < 2) break;
    time_all();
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

std::string Contest::outcome_key() const {
  return strf("{}\neffort {} vendors {}", problem_, rules_.effort, rules_.vendor_libraries);
}

std::string Contest::bar_key(const std::string& kernel) const { return strf("{}\nbars {}", problem_, kernel); }

std::string Contest::title() const {
  const auto text = [&](const View& view) {
    return strf("{}[{}]", name_of(view.dtype), join(evaluate(view.shape, sizes_), ","));
  };
  return strf("{} {} -> {}", name_of(group_.op), join(group_.operands, " ", text), text(group_.output));
}

}  // namespace kiln
