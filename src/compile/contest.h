// The choice of a kernel for one group at one set of sizes.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compile/timing_cache.h"
#include "compile/trial.h"

namespace kiln {

struct ContestRules {
  int effort = 2;
  bool vendor_libraries = true;
  /// A wrong candidate is a failure, not a warning.
  bool strict = false;
};

struct Outcome {
  struct Placing {
    std::string kernel;
    double seconds = 0;  ///< Estimated, if it was not timed.
    size_t growth = 0;   ///< The bytes that packing adds to the weights.
    size_t scratch = 0;  ///< Estimated, if it was not tried.

    bool is_leaner_than(const Placing& other) const { return growth < other.growth || scratch < other.scratch; }
  };

  /// The winner, then Kiln's own: those close behind it, or else the best, and those that need less memory than all
  /// before them. Only a chain's can be empty.
  std::vector<Placing> ranking;
  std::string general;  ///< Empty for a chain.
};

class Contest {
 public:
  /// Without a device, or at effort 0, the cost model decides. So does the cache, if it knows the outcome.
  Contest(const Group& group, Bindings sizes, const ContestRules& rules, Target& target, Device* device,
          TimingCache& cache);

  bool decided() const { return specimen_ == nullptr; }
  /// What `run` will load.
  std::vector<KernelChoice> kernels() const;
  /// Verifies the shortlist, times those that pass, and tells the cache.
  void run(Queue& queue, const Log& log);
  const Bindings& sizes() const { return sizes_; }
  const Outcome& outcome() const { return outcome_; }

 private:
  struct Entrant;
  std::vector<Entrant> admit(Trial& trial, const Log& log);
  void race(std::vector<Entrant>& entrants, Queue& queue);
  void blaming(const std::string& kernel, const std::function<void()>& work);
  bool recall();
  void remember();
  std::string outcome_key(bool vendor_libraries) const;
  std::string bar_key(const std::string& kernel) const;
  std::string title() const;

  const Group& group_;
  Bindings sizes_;
  ContestRules rules_;
  Device* device_;
  TimingCache& cache_;
  std::string problem_;  ///< All that a kernel's rightness and speed depend on.
  std::vector<Candidate> shortlist_;
  std::unique_ptr<Specimen> specimen_;
  Outcome outcome_;
};

}  // namespace kiln
